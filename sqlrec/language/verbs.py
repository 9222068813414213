"""The one table of sqlrec's statements. The code behind each is named, and imported on use."""

from dataclasses import dataclass

from sqlrec.language import syntax


@dataclass(frozen=True)
class Verb:
    keywords: str
    node: type[syntax.Statement]
    rule: str  # The parser's method
    check: str  # In compiler/check.py. It runs before any statement of the script does.
    runner: str  # Under statements/: a ProgramStatement if it has a template, or else a function
    template: str | None = None  # Of its program, in templates/


VERBS = (
    Verb("TO TRAIN", syntax.Train, "train", "check_training", "train:Train", "train"),
    Verb("TO PREDICT", syntax.Predict, "predict", "check_predict", "predict:Predict", "predict"),
    Verb("TO EVALUATE", syntax.Evaluate, "evaluate", "check_evaluate", "evaluate:Evaluate", "evaluate"),
    Verb("TO EXPLAIN", syntax.Explain, "explain", "check_explain", "explain:Explain", "explain"),
    Verb("TO RECOMMEND", syntax.Recommend, "recommend", "check_lists", "recommend:Recommend", "recommend"),
    Verb("TO EMBED", syntax.Embed, "embed", "check_scoring", "embed:Embed", "embed"),
    Verb("TO PROMOTE", syntax.Promote, "promote", "check_promote", "promote:Promote", "promote"),
    Verb("TO MONITOR", syntax.Monitor, "monitor", "check_scoring", "monitor:Monitor", "monitor"),
    Verb("TO MAXIMIZE", syntax.Maximize, "maximize", "check_optimize", "optimize:Optimize", "optimize"),
    Verb("TO MINIMIZE", syntax.Minimize, "minimize", "check_optimize", "optimize:Optimize", "optimize"),
    Verb("TO RUN", syntax.Run, "run", "check_run", "run:Run", "run"),
    Verb("SHOW MODELS", syntax.ShowModels, "show_models", "check_model", "models:show_models"),
    Verb("SHOW VERSIONS", syntax.ShowVersions, "show_versions", "check_versions", "models:show_versions"),
    Verb("SHOW TRAIN", syntax.ShowTrain, "show_train", "check_model", "models:show_train"),
    Verb("SHOW FEATURES", syntax.ShowFeatures, "show_features", "check_model", "models:show_features"),
    Verb("SHOW TRIALS", syntax.ShowTrials, "show_trials", "check_model", "models:show_trials"),
    Verb("SHOW EMBEDDINGS", syntax.ShowEmbeddings, "show_embeddings", "check_model", "embeddings:show"),
    Verb("ALTER MODEL", syntax.AlterModel, "alter", "check_alias", "models:alter_model"),
    Verb("DROP MODEL", syntax.DropModel, "drop", "check_model", "models:drop_model"),
    Verb("EXPORT MODEL", syntax.ExportModel, "export", "check_export", "export:Export", "export"),
)  # fmt: skip


def words_after(first: str) -> tuple[str, ...]:
    """For TO, the verbs that follow a query."""
    return tuple(verb.keywords.split()[1] for verb in VERBS if verb.keywords.split()[0] == first)


def verb_of(statement: syntax.Statement) -> Verb | None:
    """None for plain SQL."""
    return next((verb for verb in VERBS if type(statement) is verb.node), None)

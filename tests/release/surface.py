"""The statements, options, flags and Python names of whichever sqlrec is installed."""

import dataclasses
import inspect
import re
from importlib import import_module

import sqlrec
from scenario import command

_TRAIN = "FROM t TO TRAIN {model} WITH {{}} {columns} INTO m"
_OF_EVENTS = [
    "Popular",
    "ItemKNN",
    "EASE",
    "ALS",
    "NextItem",
    "GraphFilter",
    "SASRec",
    "Recommender",
]
_EVENT_COLUMNS = "COLUMN u FOR user COLUMN i FOR item COLUMN t FOR time"
_COLUMNS = {
    "DIN": "COLUMN SEQUENCE(h, 5, share = i) LABEL y",
    "TwoTower": "COLUMN u FOR user COLUMN i FOR item",
    **dict.fromkeys(["kmeans", "OneClassSVM", "DeepEmbeddingClusterModel"], ""),
    **dict.fromkeys(
        ["StackedRNNClassifier", "StackedBiLSTMClassifier"], "COLUMN SEQUENCE(h, 5) LABEL y"
    ),
    **dict.fromkeys(_OF_EVENTS, _EVENT_COLUMNS),
}
_OTHER_STATEMENTS = [
    "FROM t TO PREDICT s.p WITH {} USING m",
    "FROM t TO EVALUATE m WITH {}",
    "FROM t TO EXPLAIN m WITH {}",
    "FROM t TO RECOMMEND 1 FROM (FROM i) WITH {} USING m",
    "FROM t TO PROMOTE m AS prod WITH {}",
    "EXPORT MODEL m TO 'x' WITH {}",
    "FROM t TO RECOMMEND 1 WITH {} USING m THEN r",
    "FROM t TO EVALUATE m WITH {} INTO r",
    "FROM t TO EMBED s.v WITH {} USING m",
    "FROM t TO MONITOR m WITH {}",
    "FROM t TO MAXIMIZE SUM(x) WITH {}",
    _TRAIN.format(model="DeepFM", columns=_EVENT_COLUMNS),
    _TRAIN.format(model="EASE", columns=_EVENT_COLUMNS),
    _TRAIN.format(model="EASE", columns=f"{_EVENT_COLUMNS} LABEL y"),
]
# An option without a default gets the first of these that the release accepts.
_VALUES = [
    "2",
    "0.5",
    "100",
    "x",
    "true",
    "[a, b]",
    "auc",
    "'x.png'",
    "'FROM t'",
    "'(1)'",
    "shotgun",
]
_VALUES += ["cyclic", "[a, 2]", "[EASE]", "'2026-03-01'", "'x(a)'"]
# Only the server calls these, and no manual names them.
_UNDOCUMENTED = {"model.search", "model.use_tables", "model.warm_up"}
# Some options are refused without another.
_COMPANIONS = [
    "",
    ", train.online_by = day",
    ", train.num_workers = 2, train.num_ps = 1, train.num_evaluator = 1",
    ", embedding.admission = bloom",
    ", export.format = delta",
    ", validation.group = g",
    ", train.negatives = 2",
    ", train.num_workers = 2, train.max_ps = 2, train.ps_memory = 800",
    ", train.ps_memory = 800",
    ", variables = 'x(a)'",
    ", var_type = Reals",
    ", variables = 'x(a)', var_type = Reals",
]


def refusal(session, statement):
    try:
        session.check(statement)
    except sqlrec.Error as error:
        return str(error)
    return None


def documented_statements(session, source):
    """Every script of the release's docs and examples, and the forms that they leave out."""
    scripts = [file.read_text() for file in sorted(source.glob("examples/*.sql"))]
    for page in [source / "README.md", *sorted(source.glob("docs/**/*.md"))]:
        scripts += re.findall(r"```sql\n(.*?)```", page.read_text(), re.DOTALL)
    scripts = [re.sub(r"\{\{\s*\w+\s*\}\}", "1", script) for script in scripts]
    scripts += [
        "SHOW MODELS; SHOW VERSIONS m; SHOW TRAIN m@1; SHOW FEATURES m@prod",
        "ALTER MODEL m DROP ALIAS prod; DROP MODEL IF EXISTS m@2 CASCADE",
        "FROM t TO EVALUATE 'file:///srv/models/m@3' LABEL y INTO a.b",
        "FROM t TO EXPLAIN m USING XGBoostExplainer; FROM t TO EXPLAIN m USING TreeExplainer",
        """FROM t TO TRAIN sqlflow_models.DNNClassifier COLUMN DENSE(a, [2, 2], COMMA, float),
            SEQ_CATEGORY_ID(b, 9), CATEGORY(c, min_count = 3), INDICATOR(CATEGORY_ID(d, 9)),
            WEIGHTED_CATEGORY(SPARSE(e)), BUCKET(f, 1), CROSS([c, d], 9), * LABEL y INTO m""",
    ]
    for script in scripts:
        session.check(script)
    return scripts


def option_statements(session, source):
    """Statements that set each option of docs/options.md, to each of its choices."""
    statements = []
    for section in re.split(r"^#+ ", (source / "docs/options.md").read_text(), flags=re.MULTILINE):
        title = section.partition("\n")[0]
        for settings in _settings(section):
            for group in _places(session, title):
                tried = (
                    place.format(setting + companion)
                    for companion in _COMPANIONS
                    for setting in settings
                    for place in group
                )
                found = next((each for each in tried if not refusal(session, each)), None)
                assert found, f"{title}: the release accepts no statement with {settings[0]}"
                statements.append(found)
        if not _settings(section) and _is_model(session, title.split(", ")[0]):
            statements += [group[0].format("train.seed = 1") for group in _places(session, title)]
    return statements


def _settings(section):
    """For each option and choice in a section's table, the settings to try."""
    found = []
    rows = section.partition("|---|")[2]
    for name, second, third in re.findall(r"^\| `(\S+)` \|(.*?)\|(.*)\|$", rows, re.MULTILINE):
        if section.startswith("Metrics"):
            names = [name.replace("@k", "@5"), *re.findall(r"`(\w+)`", third)]
            found += [[f"validation.metrics = '{each}'"] for each in names]
        elif section.startswith("Losses"):
            arguments = re.findall(r"`(loss\..*?)`", third)
            found.append([", ".join([f"model.loss = {name}", *arguments])])
        elif choices := re.search(r"One of: (.*)\.", third):
            found += [[f"{name} = '{each}'"] for each in choices[1].split(", ")]
        else:
            default = second.strip(" `")
            found.append([f"{name} = {value}" for value in [default, *_VALUES] if value])
    return found


def _places(session, title):
    """Groups of statements with a gap for the options. One of each group must take them."""
    names = title.split(", ")
    if names[0].startswith("xgboost."):  # They share the options, and each takes only some.
        return [[_training(name) for name in names]]
    if _is_model(session, names[0]):
        return [[_training(name)] for name in names]
    with_optimizer = _training("DeepFM").format(f"model.optimizer = {names[0]}, {{}}")
    if not refusal(session, with_optimizer.format("train.seed = 1")):
        return [[with_optimizer]]
    # A release takes a verb that came after it for plain SQL, and so accepts any option there.
    known = [each for each in _OTHER_STATEMENTS if refusal(session, each.format("no.option = 1"))]
    return [[*map(_training, ("DeepFM", "DNNRegressor")), *known]]


def _training(model):
    return _TRAIN.format(model=model, columns=_COLUMNS.get(model, "LABEL y"))


def _is_model(session, name):
    settings = ("train.verbose = 1", "train.verbose = 1, validation.group = g")
    return any(not refusal(session, _training(name).format(each)) for each in settings)


def flags():
    """Each command, flag and choice that the help lists, and the REPL's commands."""
    listed = command("--help").partition("Commands:")[2]
    found = []
    for name in ["", *re.findall(r"^  (\w+)", listed, re.MULTILINE)]:
        options = command(*name.split(), "--help").partition("Options:")[2]
        found.append(f"sqlrec {name}")
        for usage in re.findall(r"^  (-.*?)(?:  |$)", options, re.MULTILINE):
            words = re.findall(r"(?<!\w)--?[\w-]+|(?<=[\[|])[a-z]+(?=[\]|])", usage)
            found += [f"sqlrec {name} {word}" for word in words]
    return found + re.findall(r"(?<!\S)(?:\\[a-z?]+|\.[a-z]+)", command("-e", "\\?"))


def python_names():
    """Each public name, with its parameters if it is called."""
    found = {}

    def add(name, value):
        found[name] = _parameters(value)

    def add_members(name, value, members):
        for member in members:
            if not member.startswith("_"):
                add(f"{name}.{member}", inspect.getattr_static(value, member, None))

    for name in [*sqlrec.__all__, "load_ipython_extension"]:
        add(f"sqlrec.{name}", getattr(sqlrec, name))
    model = sqlrec.load_model("network")
    with sqlrec.connect(":memory:") as session:
        objects = {"session": session, "result": session.sql("SELECT 1"), "model": model}
        for name, value in objects.items():
            add_members(name, value, dir(value))
    add_members("model.metadata", None, vars(model.metadata))

    runtime = import_module("sqlrec_runtime")
    tasks = ["train", "predict", "evaluate", "explain", "recommend", "promote", "export"]
    tasks += ["embed", "monitor", "optimize", "run"]
    for name in [*tasks, "Estimator", "EstimatorSpec", "Mode"]:
        if hasattr(runtime, name):
            add(f"sqlrec_runtime.{name}", getattr(runtime, name))
    add_members("sqlrec_runtime.Mode", None, runtime.Mode.__members__)
    # Generated programs import the first, and listeners the second.
    for module in ("sqlrec_runtime.spec.columns", "sqlrec_runtime.spec.events"):
        for name, value in vars(import_module(module)).items():
            if dataclasses.is_dataclass(value) and not name.startswith("_"):
                add(f"{module}.{name}", value)
    return {name: each for name, each in found.items() if name not in _UNDOCUMENTED}


def _parameters(value):
    """Each one's name, whether it can be given by position, and whether it must be given."""
    if dataclasses.is_dataclass(value) and callable(value):
        missing = dataclasses.MISSING
        return [
            [
                each.name,
                not each.kw_only,
                each.default is missing and each.default_factory is missing,
            ]
            for each in dataclasses.fields(value)
        ]
    if not inspect.isfunction(value):
        return []
    return [
        [each.name, each.kind != each.KEYWORD_ONLY, each.default is each.empty]
        for each in inspect.signature(value).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]

"""The table of all verbs, which are sqlrec's own statements.

Splitting, parsing, completion, highlighting and help all read this table, which imports every
verb. A misspelled option should be reported without waiting for Arrow or DuckDB to load, so a verb
imports those two only inside the functions that run it.
"""

from sqlrec.statements.verb import Verb
from sqlrec.verbs import (
    alter,
    compare,
    drop,
    embed,
    evaluate,
    explain,
    export,
    monitor,
    optimize,
    predict,
    promote,
    recommend,
    run,
    show,
    show_experiments,
    show_live,
    start_experiment,
    stop_experiment,
    train,
)

VERBS: tuple[type[Verb], ...] = (
    train.Train,
    predict.Predict,
    evaluate.Evaluate,
    explain.Explain,
    recommend.Recommend,
    embed.Embed,
    promote.Promote,
    monitor.Monitor,
    compare.Compare,
    optimize.Maximize,
    optimize.Minimize,
    run.Run,
    show.ShowModels,
    show.ShowVersions,
    show.ShowTrain,
    show.ShowFeatures,
    show.ShowTrials,
    show.ShowEmbeddings,
    show_live.ShowLive,
    show_experiments.ShowExperiments,
    show_experiments.ShowExperiment,
    start_experiment.StartExperiment,
    stop_experiment.StopExperiment,
    export.ExportModel,
    alter.AlterModel,
    drop.DropModel,
)

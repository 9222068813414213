"""The one table of verbs. Splitting, parsing, completion, highlighting and help all read it.

It imports every verb, and a misspelled option is reported without waiting for Arrow or DuckDB.
So a verb imports those two only where it runs.
"""

from sqlrec.statements.verb import Verb
from sqlrec.verbs import (
    alter,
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
    show_live,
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
    export.ExportModel,
    alter.AlterModel,
    drop.DropModel,
)

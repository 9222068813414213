"""Which code carries out which statement."""

from collections.abc import Callable
from typing import Any

from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements import models
from sqlrec.statements.context import Context, ProgramStatement
from sqlrec.statements.embeddings import show_embeddings
from sqlrec.statements.evaluate import Evaluate
from sqlrec.statements.explain import Explain
from sqlrec.statements.export import Export, export_delta
from sqlrec.statements.predict import Predict
from sqlrec.statements.promote import Promote
from sqlrec.statements.recommend import Recommend
from sqlrec.statements.train import Train

PROGRAMS: dict[type[syntax.Statement], Callable[[Any], ProgramStatement]] = {
    syntax.Train: Train,
    syntax.Predict: Predict,
    syntax.Evaluate: Evaluate,
    syntax.Explain: Explain,
    syntax.Recommend: Recommend,
    syntax.Promote: Promote,
    syntax.ExportModel: Export,
}

COMMANDS: dict[type[syntax.Statement], Callable[[Any, Context], Result]] = {
    syntax.ShowModels: models.show_models,
    syntax.ShowVersions: models.show_versions,
    syntax.ShowTrain: models.show_train,
    syntax.ShowFeatures: models.show_features,
    syntax.ShowEmbeddings: show_embeddings,
    syntax.ExportModel: export_delta,
    syntax.AlterModel: models.alter_model,
    syntax.DropModel: models.drop_model,
}

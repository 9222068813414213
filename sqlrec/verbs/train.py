"""TO TRAIN: its syntax and its help.

The statement's fields are declared in `syntax.Training`, since the whole compiler reads them.
`statements/training.py` runs it.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from sqlrec.compiler.options import ignored_notices
from sqlrec.compiler.training import check_train
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import WITH, Clause, Want
from sqlrec.language.limits import MAX_COLUMNS
from sqlrec.statements.program import ProgramSteps
from sqlrec.statements.verb import ProgramVerb
from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.options import StartOptions
from sqlrec_runtime.spec.options import shared
from sqlrec_runtime.spec.options.declaration import Groups
from sqlrec_runtime.spec.options.search import TuneOptions
from sqlrec_runtime.spec.options.validation import ValidationOptions


@dataclass(frozen=True, kw_only=True)
class Train(syntax.Training, ProgramVerb):
    keywords = "TO TRAIN"
    usage = (
        "Model [WITH options] {COLUMN columns [FOR group]} [LABEL name {, name}]\n"
        "    [USING [IF EXISTS] model] INTO name"
    )
    takes = Want.MODEL_TYPE
    clauses = (
        WITH,
        Clause("COLUMN", Want.FEATURE),
        Clause("FOR", Want.GROUP, followed_by=("COLUMN", "LABEL", "USING", "INTO")),
        Clause("LABEL", Want.QUERY_COLUMN),
        Clause("USING", Want.STORED_MODEL),
        Clause("INTO", Want.STORED_MODEL, required=True),
    )

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        model_type = cursor.name("a model, such as DeepFM")
        options = cursor.options()
        columns = _column_clauses(cursor)
        labels = cursor.separated(cursor.label) if cursor.accept("LABEL") else ()
        columns += _column_clauses(cursor)  # As in SQLFlow, LABEL may also come before COLUMN.
        is_warm = cursor.accept("USING")
        if_exists = is_warm and cursor.accept("IF", "EXISTS")
        warm_start = cursor.model() if is_warm else None
        cursor.expect("INTO")
        into = cursor.name("a name for the model")
        if sum(len(clause.columns) for clause in columns) > MAX_COLUMNS:
            message = f"A statement can list at most {MAX_COLUMNS:,} columns."
            raise cursor.source.error(message, columns[-1].columns[-1].span)
        return cls(
            query=cursor.leading_query(),
            model_type=model_type,
            into=into,
            options=options,
            columns=columns,
            labels=labels,
            warm_start=warm_start,
            if_exists=if_exists,
        )

    @classmethod
    def help_topics(cls) -> dict[str, Groups]:
        training = (shared.TrainOptions, StartOptions, shared.NegativeOptions)
        return {
            "train": [("train.", group) for group in training],
            "cluster": [("train.", shared.ClusterOptions)],
            "validation": [("validation.", ValidationOptions)],
            "tune": [("tune.", TuneOptions)],
            "embedding": [("embedding.", shared.EmbeddingOptions)],
        }

    @classmethod
    def options_to_offer(cls, first_word: str, typed: Mapping[str, str]) -> Groups:
        """Returns the options of the model `first_word`, for completion.

        They also depend on options such as the optimizer, which count only if they are valid.
        """
        typed_values = {name: text.strip("'\"") for name, text in typed.items() if text}
        for values in (typed_values, {}):
            with suppress(Error):
                return find_model(first_word).option_groups(values)
        return []

    def check(self) -> list[str]:
        checked = check_train(self)
        return ignored_notices(checked.values, checked.settings.model_type)

    def steps(self) -> ProgramSteps:
        from sqlrec.statements.training import TrainingSteps  # It loads Arrow and DuckDB.

        return TrainingSteps(self)


def _column_clauses(cursor: Cursor) -> tuple[syntax.ColumnClause, ...]:
    """Reads any number of clauses `COLUMN a, b [FOR group]`."""
    clauses = []
    while cursor.accept("COLUMN"):
        columns = cursor.separated(lambda: cursor.expression("a column"))
        group = cursor.name("a group") if cursor.accept("FOR") else None
        clauses.append(syntax.ColumnClause(columns, group))
    return tuple(clauses)

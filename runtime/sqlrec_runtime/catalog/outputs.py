"""The columns that TO PREDICT gives for a stored model."""

from collections.abc import Iterable
from typing import Literal

from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.outputs import Output, outputs_of
from sqlrec_runtime.spec.values.names import ColumnNames


def choose_outputs(
    metadata: ModelMetadata, asked: Literal["probability", "class"] | None, column: str
) -> dict[str, Output]:
    """Returns what TO PREDICT writes, by the name of each result column.

    `asked` is predict.output, and `column` is the name that the statement gives the prediction.
    """
    return outputs_of(find_model(metadata.type), metadata, asked, column)


def extra_column(metadata: ModelMetadata, asked: list[str], targets: Iterable[str]) -> str | None:
    """Returns the name of the column that predict.extra_outputs adds, if the model has such output.

    `asked` is that option's value, and `targets` are the names of the prediction's own columns.
    Raises an OptionError if the name is one of those, or one of those with _probability after it.
    """
    if not asked or find_model(metadata.type).extra_output is None:
        return None
    taken = [name for target in targets for name in (target, f"{target}_probability")]
    if ColumnNames(taken).find(asked[0]):
        raise OptionError(
            "predict.extra_outputs", f"{asked[0]} is the target. Choose another name."
        )
    return asked[0]

"""Answers the endpoint :predict, in the two forms of TensorFlow Serving's REST API.

A request has `instances`, with an object for each row, and gets `predictions`. Or it has `inputs`,
with a list for each column, and gets `outputs`. The rows are scored in small groups, so that a
large request takes little memory and lets others run in between.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import UNSET

from sqlrec_runtime.errors import RequestError, blamed_on_request, listing
from sqlrec_runtime.features.cross_size import crosses_of_lists
from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.serving import schemas
from sqlrec_runtime.serving.bodies import is_base64, plain_row
from sqlrec_runtime.serving.loaded import LoadedModel
from sqlrec_runtime.serving.replies import is_too_large, json_value
from sqlrec_runtime.serving.rows import MAX_ROW_VALUES, Row, check_keys, count_values, with_columns
from sqlrec_runtime.spec.columns import Crossed

# The most rows times outputs in one reply. A larger request is refused.
_MAX_REPLY_NUMBERS = 500_000
_ROWS_AT_A_TIME = 2048


def predictions_for(model: LoadedModel, body: schemas.PredictRequest) -> schemas.Predictions:
    """Checks and scores the request's rows, and returns the reply in the request's form."""
    metadata = model.metadata
    columns = model.columns
    rows = _rows(body, columns)
    if len(rows) * metadata.label.size > _MAX_REPLY_NUMBERS:
        most = _MAX_REPLY_NUMBERS // metadata.label.size
        raise RequestError(f"This model scores at most {most:,} rows in a request. Send fewer.")
    check_keys(rows, columns)

    predictions = []
    with blamed_on_request():
        for group in _row_groups(rows, columns, crosses_of_lists(metadata.features)):
            give_way()
            predictions += model.predictions(group)
    # If JavaScript would round any class that is an integer, all classes are sent as text.
    has_large_classes = any(any(map(is_too_large, label.classes)) for label in metadata.labels)
    predictions = [json_value(prediction, has_large_classes) for prediction in predictions]

    reply = schemas.Predictions(model=metadata.name, version=metadata.version)
    if body.inputs is UNSET:
        reply.predictions = predictions
    elif predictions and isinstance(predictions[0], dict):
        reply.outputs = {name: [row[name] for row in predictions] for name in predictions[0]}
    else:
        reply.outputs = predictions
    return reply


def _rows(body: schemas.PredictRequest, columns: Sequence[str]) -> Sequence[Row]:
    """Returns the request's rows as mappings, whichever form it has."""
    if body.instances is not UNSET and body.inputs is UNSET:
        return [_instance(instance, columns) for instance in body.instances]
    if body.inputs is UNSET or body.instances is not UNSET:
        raise RequestError("Send either instances, an object for each row, or inputs, by column.")
    if isinstance(body.inputs, list):
        return [_row_of_bare_value(value, columns) for value in body.inputs]
    if len({len(values) for values in body.inputs.values()}) > 1:
        raise RequestError(
            "The columns of inputs differ in length. Give each a value for every row."
        )
    check_keys([body.inputs], columns)
    return _RowsOfColumns(with_columns(body.inputs, columns))


def _instance(value: object, columns: Sequence[str]) -> Row:
    """Returns one instance as a row. {"b64": "…"} is a bare value, unless a column has that name."""
    if isinstance(value, dict) and ("b64" in columns or not is_base64(value)):
        return value
    return _row_of_bare_value(value, columns)


def _row_of_bare_value(value: object, columns: Sequence[str]) -> Row:
    """Returns the row for a bare value, which only a model with one column takes."""
    if len(columns) > 1:
        raise RequestError(f"Name each value by its column. The model reads {listing(columns)}.")
    return {columns[0]: value}


class _RowsOfColumns(Sequence[Row]):
    """A view of columns as rows. Making all rows at once would take ten times the memory."""

    def __init__(self, columns: Mapping[str, list[object]]) -> None:
        self._columns = columns

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def __getitem__(self, index: Any) -> Any:
        return {name: values[index] for name, values in self._columns.items()}


def _row_groups(
    rows: Sequence[Row], columns: Sequence[str], crosses: Sequence[Crossed]
) -> Iterator[list[Row]]:
    """Yields the rows in groups that are each quick to score, in little memory."""
    group: list[Row] = []
    group_values = 0
    for number, sent_row in enumerate(rows, 1):
        row = plain_row(with_columns(sent_row, columns))
        row_values = count_values(row, crosses, f"Row {number:,}")
        if group_values + row_values > MAX_ROW_VALUES or len(group) == _ROWS_AT_A_TIME:
            yield group
            group = []
            group_values = 0
        group.append(row)
        group_values += row_values
    if group:
        yield group

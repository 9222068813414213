"""Writes the table of cluster assignments that a clustering's TO TRAIN can ask for.

The table has the query's rows, each with its cluster and its distance from that cluster.
"""

from pathlib import Path

import pyarrow.parquet as pq

from sqlrec.database.base import Stage, Write
from sqlrec.language import syntax
from sqlrec.statements.context import Context
from sqlrec.statements.stages import beside
from sqlrec_runtime.errors import count_of
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.stored import StoredModel

_CLUSTER = "cluster_index"  # The names of the two added columns
_DISTANCE = "distance"


def check_assignments(context: Context, statement: syntax.Training, table: str) -> None:
    """Refuses to overwrite a table that holds anything but earlier assignments."""
    path = _path(statement, table)
    columns = context.check_target(statement.source, statement.query, path)
    if columns is not None and not ColumnNames(columns).find(_CLUSTER):
        raise statement.source.error(
            f"The table {table} exists and has no column {_CLUSTER}, so it holds other data. "
            "Choose a new name.",
            path.span,
        )


def write_assignments(
    context: Context, statement: syntax.Training, table: str, model: StoredModel, folder: Path
) -> None:
    """Assigns the staged rows in `folder` to the model's clusters, and writes them to `table`.

    The rows are scored in this process, since a training on Kubernetes leaves only its model
    behind.
    """
    from sqlrec_runtime.data.dataset import Dataset
    from sqlrec_runtime.tasks.scoring.predict import Predictor

    check_assignments(context, statement, table)  # Another process may have made it meanwhile.
    source = folder / "input.parquet"
    output = folder / "output.parquet"
    cluster, distance = map(context.database.folded, (_CLUSTER, _DISTANCE))
    options = {"predict.extra_outputs": distance}
    predictor = Predictor(model.blobs.location, str(model), cluster, options)
    with pq.ParquetWriter(output, predictor.added) as writer:
        for piece in Dataset(source).pieces():
            writer.write_table(predictor.of_piece(piece))
    rows = context.staged.get(source) or Stage.of(source)
    stages = beside(rows, Stage.of(output))
    # The table holds predictions, so it gets the same mark as one that TO PREDICT writes.
    context.write(_path(statement, table), stages, model, Write(verb="PREDICT"))
    context.emit(Notice(f"Wrote {count_of(rows.rows, 'row')} with their clusters to {table}."))


def _path(statement: syntax.Training, table: str) -> syntax.Path:
    """Returns the table's name as a node, whose span is that of the option that gives it."""
    named = (
        option.value for option in statement.options if getattr(option.value, "text", "") == table
    )
    return syntax.Path(tuple(table.split(".")), span=next(named, statement.model_type).span)

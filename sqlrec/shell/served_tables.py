"""Prepares the tables of `sqlrec serve --items` and `--users`.

The server's workers never open the database. They read these tables from Arrow files.
"""

from collections.abc import Mapping
from contextlib import suppress

from sqlrec.session import Session
from sqlrec.settings import Settings
from sqlrec_runtime.errors import Error, suggest
from sqlrec_runtime.serving.settings import ServeSettings
from sqlrec_runtime.spec.values.names import ColumnNames


def write_tables(
    source: Settings, variables: Mapping[str, str], queries: dict[str, str], settings: ServeSettings
) -> None:
    """Runs the queries, whose keys are "items" and "users", and replaces each one's file.

    The database is open only during this call, so that a nightly job can write to a DuckDB file.
    """
    if not queries:
        return
    import pyarrow as pa

    from sqlrec_runtime.spec.models.list_checks import refuse_shared_columns

    tables = {}
    with Session(source, listener=None) as session:
        for side, text in queries.items():
            try:
                tables[side] = session.sql(text, variables).arrow()
            except Error as error:
                raise Error(
                    f'--{side} takes a query, such as "SELECT * FROM {side}". {error}'
                ) from None
            if not len(tables[side]):
                raise Error(f"--{side} returned no rows. Check its filters and joins.")
    if len(tables) == 2:
        refuse_shared_columns(tables["users"].column_names, tables["items"].column_names)
    settings.folder.mkdir(mode=0o700, exist_ok=True)  # A cleaner of old files may have removed it.
    for side, table in tables.items():
        draft = settings.folder / "draft"
        with pa.ipc.new_file(draft, table.schema) as writer:
            writer.write_table(table.combine_chunks())
        draft.replace(settings.table_file(side))


def check_image_column(settings: ServeSettings) -> None:
    """Raises an error if neither --items nor any model has the column that --image-column names.

    If no item columns are known yet, it passes, since a model that is trained later may bring it.
    """
    if settings.image_column is None:
        return
    import pyarrow as pa

    from sqlrec_runtime.spec.lists.event_columns import side_columns
    from sqlrec_runtime.store.references import ModelRef
    from sqlrec_runtime.store.store import open_store

    columns: list[str] = []
    if "items" in settings.tables:
        columns += pa.ipc.open_file(settings.table_file("items")).schema.names
    for ref in map(ModelRef.parse, settings.models or open_store(settings.store).names()):
        with suppress(Error):  # Loading the model will say what is wrong with it.
            metadata = open_store(ref.store or settings.store).open(ref).metadata
            columns += side_columns(metadata.features, "item")
    if columns and not ColumnNames(columns).find(settings.image_column):
        raise Error(
            f"The items have no column {settings.image_column}, which --image-column names."
            f"{suggest(settings.image_column, columns)} To add a column, select it in --items."
        )

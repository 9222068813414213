"""Reads from ClickHouse's system tables what a write must know about its target table."""

import re
from dataclasses import dataclass
from typing import Protocol

from sqlrec.database.base import Description, Place, Row

# The engines that store rows themselves. Any other, such as Distributed or Kafka, stands for rows
# that are elsewhere.
_OWNS_ITS_ROWS = re.compile(r"\w*MergeTree|Memory|(Tiny|Stripe)?Log")
# Found in the name of an engine that merges rows with the same sorting key
_MERGES_ROWS = re.compile(r"Replacing|Collapsing|Summing|Aggregating|Coalescing|Graphite")
_TEXT = r"'(?:[^'\\]|\\.)*'"  # A string literal
# A replicated engine's first two arguments say where its replicas meet.
_REPLICATION = re.compile(rf"^(?:Replicated|Shared)(\w*MergeTree)\({_TEXT}, {_TEXT}(?:, )?")
# These run each CREATE, ALTER, RENAME and DROP on all replicas. ClickHouse Cloud has both.
_REPLICATED_DATABASES = ("Replicated", "Shared")


class Catalog(Protocol):
    """What this module needs of the database."""

    def run(self, sql: str) -> list[Row]:
        """Runs a statement, and returns all its rows."""

    def literal(self, text: str) -> str:
        """Returns a text as a quoted SQL string."""


@dataclass(frozen=True, kw_only=True)
class ClickHouseTable(Description):
    """The description of a table, with the facts that only ClickHouse has."""

    uuid: str  # The id goes with the rows when two tables are exchanged.
    engine: str
    # Set only for a replicated table outside a Replicated database. A copy of such a table cannot
    # share its replication path, and takes this unreplicated ENGINE clause instead.
    local_engine: str | None
    stored_columns: dict[str, str]  # With the MATERIALIZED ones, which SELECT * leaves out
    views: tuple[str, ...]  # The materialized views that read it

    @property
    def merges_rows(self) -> bool:
        """Whether the table's engine merges rows that have the same sorting key into one."""
        return bool(_MERGES_ROWS.search(self.engine))


def plain_engine(db: Catalog, place: Place) -> str:
    """Returns the ENGINE clause for a new table.

    A Replicated database replicates rows only for a replicated engine, so there one is chosen.
    ClickHouse Cloud makes every engine a replicated one by itself.
    """
    is_replicated = _database_engine(db, place) == "Replicated"
    return f"ENGINE = {'Replicated' if is_replicated else ''}MergeTree ORDER BY tuple()"


def describe_table(db: Catalog, place: Place) -> ClickHouseTable | None:
    """Returns the description of a table, or None if there is no such table."""
    schema = db.literal(str(place.schema))
    name = db.literal(place.name)
    rows = db.run(
        "SELECT toString(uuid), engine, engine_full, partition_key, comment, dependencies_table, "
        r"extractAll(create_table_query, ', ((?:INDEX|CONSTRAINT|PROJECTION) \\S+)') "
        f"FROM system.tables WHERE database = {schema} AND name = {name}"
    )
    if not rows:
        return None
    ((uuid, engine, engine_clause, partition_key, comment, views, indexes_and_constraints),) = rows
    columns = db.run(
        "SELECT name, type, default_kind, is_in_partition_key FROM system.columns "
        f"WHERE database = {schema} AND table = {name} "
        "AND default_kind IN ('', 'DEFAULT', 'MATERIALIZED') ORDER BY position"
    )
    partitioned_by = tuple(column for column, _, _, is_in_key in columns if is_in_key)
    unreplicated = _REPLICATION.sub(r"\1(", engine_clause).replace("MergeTree()", "MergeTree", 1)
    is_replicated_alone = (
        engine.startswith("Replicated") and _database_engine(db, place) not in _REPLICATED_DATABASES
    )
    why_irreplaceable = ""
    if is_replicated_alone:
        why_irreplaceable = "has replicas, which only a Replicated database would change too"
    elif not _OWNS_ITS_ROWS.fullmatch(engine):
        why_irreplaceable = f"has the engine {engine}"
    return ClickHouseTable(
        columns={
            column: kind
            for column, kind, default_kind, _ in columns
            if default_kind != "MATERIALIZED"
        },
        comment=comment,
        is_view=engine.endswith("View"),
        partitioned_by=partitioned_by,
        groups_values=(partition_key.strip("`"),) != partitioned_by,
        layout=repr([unreplicated, indexes_and_constraints]),
        why_irreplaceable=why_irreplaceable,
        uuid=uuid,
        engine=engine,
        local_engine=f"ENGINE = {unreplicated}" if is_replicated_alone else None,
        stored_columns={column: kind for column, kind, _, _ in columns},
        views=tuple(views),
    )


def _database_engine(db: Catalog, place: Place) -> str:
    name = db.literal(str(place.schema))
    return db.run(f"SELECT any(engine) FROM system.databases WHERE name = {name}")[0][0]

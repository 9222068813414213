"""Writes into PostgreSQL by COPY. Each write is one transaction.

A replacement keeps the table itself where it can: it truncates the table and alters its columns.
If the Safeguard wants old rows kept, they go into a *copy* beside the table, and `restore_statements` gets
the statements that bring them back. `base.py` has the steps of a merge.

The Safeguard (`safeguard.py`) decides whether rows that may be the user's own need such a copy.
"""

import re
from collections.abc import Callable

import sqlalchemy as sa
from psycopg.sql import Literal

from sqlrec.database.base import Row
from sqlrec.database.capacities.base import Capacity
from sqlrec.database.capacities.declared import POSTGRES, in_time_zone
from sqlrec.database.writers import postgres_text
from sqlrec.database.writers.base import BulkWriter
from sqlrec.database.writers.outgoing import OutgoingColumn
from sqlrec.database.writers.runners import PostgresRunner
from sqlrec.database.writers.safeguard import Copy
from sqlrec_runtime.errors import Error

Shape = dict[str, str]  # Columns and their types, in order

# In the catalog queries below, {table} stands for the table's name as a string: see `_query_catalog`.
# Has a row if the table must not be renamed. Views and foreign keys would follow a renamed table,
# and a new one would lack its row security.
_MUST_STAY_IN_PLACE = """
SELECT 1 FROM pg_depend WHERE refobjid = {table}::regclass AND classid = 'pg_rewrite'::regclass
UNION ALL SELECT 1 FROM pg_constraint WHERE confrelid = {table}::regclass AND conrelid != confrelid
UNION ALL SELECT 1 FROM pg_class WHERE oid = {table}::regclass AND relrowsecurity"""
# The columns with a grant, a rule, a comment or a dependent object, which dropping them would lose
_COLUMNS_IN_USE = """
SELECT attname FROM pg_attribute WHERE attrelid = {table}::regclass AND attnum > 0 AND (
    attacl IS NOT NULL OR attnotnull OR col_description(attrelid, attnum) IS NOT NULL OR attinhcount > 0
    OR EXISTS (SELECT FROM pg_depend WHERE (refobjid, refobjsubid) = (attrelid, attnum)
                                        OR (objid, objsubid) = (attrelid, attnum)))"""
# The types of arrays of domains. A query describes a domain by its base type, but not in an array.
_ARRAYS_OF_DOMAINS = """
SELECT attname::text, format_type(item.typbasetype, item.typtypmod) || '[]' FROM pg_attribute
JOIN pg_type item ON item.typarray = atttypid WHERE attrelid = {table}::regclass AND item.typtype = 'd'"""
# Each privilege on the table, and the role that has it, except the owner's
_GRANTS = """
SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
FROM pg_class, aclexplode(relacl) WHERE oid = {table}::regclass AND grantee != relowner"""
# Each index that belongs to no constraint: whether it is unique, and its SQL from USING on
_INDEXES = """
SELECT indisunique, substring(pg_get_indexdef(indexrelid) FROM ' USING .*') FROM pg_index
WHERE indrelid = {table}::regclass AND NOT EXISTS (
    SELECT FROM pg_constraint WHERE conindid = indexrelid AND contype IN ('p', 'u', 'x'))"""
# Each constraint and default as a step of ALTER TABLE, with the columns that it needs. A default
# from the column's own sequence is left out. That sequence stays with the copy, and the copy could
# not be dropped while the new table used it.
_RULES = """
SELECT 'ADD ' || pg_get_constraintdef(oid), ARRAY(
    SELECT attname::text FROM pg_attribute WHERE attrelid = conrelid
    AND (attnum = ANY(conkey) OR confrelid = conrelid AND attnum = ANY(confkey)))
FROM (SELECT * FROM pg_constraint ORDER BY contype = 'f') keys_first
WHERE conrelid = {table}::regclass AND contype IN ('p', 'u', 'x', 'c', 'f')
UNION ALL
SELECT 'ALTER ' || quote_ident(attname) || ' SET NOT NULL', ARRAY[attname::text]
FROM pg_attribute WHERE attrelid = {table}::regclass AND attnum > 0 AND attnotnull
UNION ALL
SELECT 'ALTER ' || quote_ident(attname) || ' SET DEFAULT ' || pg_get_expr(adbin, adrelid),
       ARRAY[attname::text]
FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
WHERE adrelid = {table}::regclass AND attgenerated = ''
AND pg_get_serial_sequence({table}, attname) IS NULL"""
# Each active trigger's name, its SQL, the body of its function, and the columns that it lists
_TRIGGERS = """
SELECT tgname, pg_get_triggerdef(t.oid), prosrc, ARRAY(
    SELECT attname::text FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
    WHERE objid = t.oid AND attrelid = tgrelid)
FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
WHERE tgrelid = {table}::regclass AND NOT tgisinternal AND tgenabled != 'D'"""
# The triggers that TRUNCATE would fire, also on partitions. 32 is that event's bit in tgtype.
_TRUNCATE_TRIGGERS = """
SELECT tgname FROM pg_trigger WHERE tgtype & 32 != 0 AND tgenabled IN ('O', 'A')
AND (tgrelid = {table}::regclass OR tgrelid IN (SELECT relid FROM pg_partition_tree({table})))"""
_WORD = re.compile(r'"([^"]+)"|(\w+)')  # A name in quotes, or a bare one
# The column of NEW.column or OLD.column in a trigger's function
_ROW_FIELD = re.compile(r"""\b(?:NEW|OLD)\s*\.\s*(?:"([^"]+)"|(\w+))""", re.IGNORECASE)


class PostgresWriter(BulkWriter[PostgresRunner]):
    max_name_bytes = 63

    def comment(self) -> str:
        return (
            self._query_catalog("SELECT obj_description({table}::regclass, 'pg_class')")[0][0] or ""
        )

    def restore_script(self, copy: Copy) -> list[str]:
        # psql goes on after an error, but in a failed transaction it changes nothing.
        check, *steps = super().restore_script(copy)
        return [check, "BEGIN", *steps, "COMMIT"]

    def _replace(self) -> None:
        for name in (self._place.name, *self._rows.names):
            if len(name.encode()) > self.max_name_bytes:
                raise Error(
                    f"PostgreSQL would cut the name {name} to {self.max_name_bytes} bytes. "
                    "Shorten it."
                )
        is_new = self._db.columns_at(self._place) is None
        with self._db.transaction():
            if is_new:
                self._db.run(f"CREATE TABLE {self._table} {self._definition()}")
                self._load(self._table)
            else:
                # Until the rows are here, readers of the old table are not held up.
                with self._temporary(self._definition()) as waiting:
                    self._db.run(f"LOCK TABLE {self._table}")
                    self._make_room(self._shape_of(waiting))
                    self._db.run(
                        f"INSERT INTO {self._table} ({self._quoted_list(self._rows.names)}) "
                        f"OVERRIDING SYSTEM VALUE SELECT * FROM {waiting}"
                    )
            self._set_comment(self._guard.comment_after(self))

    def _make_room(self, new: Shape) -> None:
        """Leaves an empty table with the `new` columns. Wherever it can, it keeps the same table."""
        if on_truncate := self._query_catalog(_TRUNCATE_TRIGGERS):
            raise self._trigger_error(on_truncate[0][0])
        old = self._shape_of(self._table)
        copy = self._guard.before_replacing(self)
        keeps_old_columns = old.items() <= new.items()
        if copy and not keeps_old_columns and not self._query_catalog(_MUST_STAY_IN_PLACE):
            self._set_aside(copy, old)
            return
        broken_triggers = self._triggers_that_need(set(old) - set(new))
        if copy:
            self._copy_rows(copy)
            undo = self._changes(new, old, moved=[])
            self.restore_statements = [f"TRUNCATE {self._typed_name()}"]
            if undo:
                self.restore_statements.append(f"ALTER TABLE {self._typed_name()} {undo}")
            self.restore_statements += [self._refill_statement(copy), *broken_triggers.values()]
        for name in broken_triggers:
            self._db.run(f"DROP TRIGGER {self._db.quote(name)} ON {self._table}")
        self._db.run(f"TRUNCATE {self._table}")
        try:
            if changes := self._changes(old, new, self._misplaced(old, new)):
                self._db.run(f"ALTER TABLE {self._table} {changes}")
        except sa.exc.DBAPIError as error:
            detail = str(error.orig).partition("HINT")[0].strip()
            raise Error(
                f"Cannot give {self._place.name} the result's columns. If a view or a constraint "
                "needs a column that the result lacks, or has in another type, select that column "
                f"as it was, or drop what needs it. {detail}"
            ) from None

    def _set_aside(self, copy: Copy, old: Shape) -> None:
        """Renames the table to the copy's name, so that it can come back whole, and creates a new one."""
        grants = [
            f"GRANT {privilege} ON {self._table} TO {role}"
            for privilege, role in self._query_catalog(_GRANTS)
        ]
        rules = self._rules_that_fit(old)
        self._db.run(f"ALTER TABLE {self._table} RENAME TO {self._db.quote(copy.name)}")
        self._db.run(f"CREATE TABLE {self._table} {self._definition()}")
        for statement in grants:
            self._db.run(statement)
        try:
            for statement in rules:
                self._db.run(statement)
        except (sa.exc.ProgrammingError, sa.exc.DataError) as error:  # A column's type has changed.
            raise self._constraint_error(error) from None
        self.restore_statements = self._rename_back_statements(copy)

    def _rules_that_fit(self, old: Shape) -> list[str]:
        """Returns statements that give a new table the old indexes, constraints, defaults and triggers."""
        lost = set(old) - set(self._rows.names)
        statements = []
        for is_unique, keys in self._query_catalog(_INDEXES):
            if self._index_still_fits(keys, old):
                kind = "UNIQUE INDEX" if is_unique else "INDEX"
                statements.append(f"CREATE {kind} ON {self._table}{keys}")
        for step, columns in self._query_catalog(_RULES):
            if lost.isdisjoint(columns):
                statements.append(f"ALTER TABLE {self._table} {step}")
        broken = self._triggers_that_need(lost)
        return statements + [
            sql for name, sql, *_ in self._query_catalog(_TRIGGERS) if name not in broken
        ]

    def _triggers_that_need(self, lost: set[str]) -> dict[str, str]:
        """Returns the SQL, by name, of each trigger that seems to use one of the `lost` columns.

        PostgreSQL does not know which columns a function uses, so its text is searched.
        """
        triggers = {}
        for name, sql, body, columns in self._query_catalog(_TRIGGERS):
            arguments = sql.rpartition("EXECUTE FUNCTION")[2].partition("(")[2]
            needed = {*columns, *_names(_ROW_FIELD, body), *_names(_WORD, arguments)}
            for statement in body.split(";"):
                words = _names(_WORD, statement)
                if self._place.name in words:
                    needed |= words
            if needed & lost:
                triggers[name] = sql
        return triggers

    def _misplaced(self, old: Shape, new: Shape) -> list[str]:
        """Returns the columns to drop and add again, so that all come in the result's order.

        The list is empty if dropping one of them would lose more than its values.
        """
        staying = [name for name in old if name in new]
        in_order = 0
        for name, name_in_result in zip(staying, new, strict=False):
            if name != name_in_result:
                break
            in_order += 1
        misplaced = staying[in_order:]
        in_use = {name for (name,) in self._query_catalog(_COLUMNS_IN_USE)}
        return misplaced if in_use.isdisjoint(misplaced) else []

    def _changes(self, old: Shape, new: Shape, moved: list[str]) -> str:
        """Returns the steps of an ALTER TABLE that turn an empty table's `old` columns into `new`."""
        spelled = self._db.spelled
        changes = [
            f"DROP COLUMN {spelled(name)}" for name in old if name not in new or name in moved
        ]
        for name, kind in new.items():
            if name not in old or name in moved:
                changes.append(f"ADD COLUMN {spelled(name)} {kind}")
            elif old[name] != kind:
                changes.append(f"ALTER COLUMN {spelled(name)} TYPE {kind} USING NULL")
        return ", ".join(changes)

    def _refill_statement(self, copy: Copy) -> str:
        query = "SELECT attname FROM pg_attribute WHERE attrelid = {table}::regclass AND attnum > 0"
        rows = self._query_catalog(
            f"{query} AND NOT attisdropped AND attgenerated = '' ORDER BY attnum"
        )
        columns = ", ".join(self._db.spelled(name) for (name,) in rows)
        return (
            f"INSERT INTO {self._typed_name()} ({columns}) OVERRIDING SYSTEM VALUE "
            f"SELECT {columns} FROM {self._typed_name(copy.name)}"
        )

    def _checksum_sql(self, columns: list[str]) -> str:
        """Returns SQL for an aggregate that changes when any row is written. It reads no column.

        For a foreign table it is a constant, so a change of values goes unnoticed there.
        """
        # A row's xmin is the transaction that wrote it, and far cheaper to read than its values.
        if self._query_catalog("SELECT 1 FROM pg_foreign_table WHERE ftrelid = {table}::regclass"):
            return "0"
        return "sum(xmin::text::bigint)"

    def _set_comment(self, text: str) -> None:
        if text != self.comment():  # Only the table's owner may set a comment, so this may fail.
            comment = Literal(text).as_string()
            self.is_marked = self._db.attempt(f"COMMENT ON TABLE {self._table} IS {comment}")

    def _column_types(self) -> dict[str, str]:
        return self._shape_of(self._table) | dict(self._query_catalog(_ARRAYS_OF_DOMAINS))

    def _capacities(self) -> Callable[[str], Capacity]:
        ((zone,),) = self._db.run("SELECT current_setting('TimeZone')")
        return in_time_zone(POSTGRES, zone)

    def _declared(self, column: OutgoingColumn) -> str:
        return postgres_text.declared(column.type)

    def _load(self, table: str) -> None:
        with (
            self._db.connection.driver.cursor() as cursor,
            cursor.copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy,
        ):
            for batch in self._db.until_stopped(self._rows.batches(postgres_text.spelling)):
                copy.write(postgres_text.write_csv(batch))

    def _lock(self) -> None:
        self._db.run(f"LOCK TABLE {self._table} IN SHARE ROW EXCLUSIVE MODE")

    def _shape_of(self, table: str) -> Shape:
        return {
            column.name: str(column.native) for column in self._db.result_columns(f"TABLE {table}")
        }

    def _query_catalog(self, query: str) -> list[Row]:
        """Runs a query of the catalog, in which {table} stands for the table's name as a string."""
        return self._db.run(query.format(table=Literal(self._table).as_string()))


def _names(pattern: re.Pattern[str], sql: str) -> set[str]:
    """Returns the names that a pattern finds. Its two groups are a name in quotes and a bare one."""
    return {quoted or bare.lower() for quoted, bare in pattern.findall(sql)}

"""The capacities of list, map and struct columns: which values they hold unchanged.

A nested value fits if each value inside it does. Each `fit` returns DuckDB's SQL for that test and
for the converted value: see `base.py`.
"""

from dataclasses import dataclass

from duckdb.sqltypes import VARCHAR, DuckDBPyType

from sqlrec.database.capacities.base import ALWAYS, NEVER, TEXTS, Capacity, Fit, all_of, null_or
from sqlrec_runtime.spec.values.sql import quote_name, quote_text

_LIST_OF_TEXTS = DuckDBPyType("VARCHAR[]")
_MAP_OF_TEXTS = DuckDBPyType("MAP(VARCHAR, VARCHAR)")


@dataclass(frozen=True)
class Lists(Capacity):
    item: Capacity
    length: int | None = None  # If every list must have that many items

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        if kind.id in TEXTS:
            return Fit(self._text_fits(value), value)
        if kind.id not in ("list", "array"):
            return NEVER
        items = _fit_each(value, _inner_types(kind)[0], self.item)
        has_length = ALWAYS if self.length is None else f"len({value}) = {self.length}"
        return Fit(all_of(has_length, items.condition), items.value)

    @property
    def needs_parsing(self) -> bool:
        return self.item.needs_parsing

    def _text_fits(self, text: str) -> str:
        """Returns the condition for a list that is written as text: [1, 2], or PostgreSQL's {1,2}.

        The database parses such text itself, and might round its items.
        """
        in_brackets = rf"regexp_replace({text}::VARCHAR, '(?s)^\{{(.*)\}}$', '[\1]')"
        items = f"TRY_CAST({in_brackets} AS {_LIST_OF_TEXTS})"
        condition = self.fit(items, _LIST_OF_TEXTS).condition
        return condition if condition == ALWAYS else all_of(f"{items} NOTNULL", condition)


@dataclass(frozen=True)
class Maps(Capacity):
    key: Capacity
    item: Capacity

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        # Text may be JSON, as from a JSON file, or DuckDB's own {a=1}. Both readings are tried.
        if kind.id in (*TEXTS, "struct"):
            document = f"to_json({value})" if kind.id == "struct" else f"TRY_CAST({value} AS JSON)"
            from_json = f"TRY_CAST({document} AS {_MAP_OF_TEXTS})"
            from_text = f"TRY_CAST({value}::VARCHAR AS {_MAP_OF_TEXTS})"
            entries = f"coalesce({from_json}, {from_text})"
            fit = self.fit(entries, _MAP_OF_TEXTS)
            return Fit(all_of(f"{entries} NOTNULL", fit.condition), fit.value)
        if kind.id != "map":
            return NEVER
        key_type, item_type = _inner_types(kind)
        keys = _fit_each(f"map_keys({value})", key_type, self.key)
        items = _fit_each(f"map_values({value})", item_type, self.item)
        # Converting may turn two keys into one, as with '1' and '1.0'.
        are_distinct = f"list_unique({keys.value}) = len({keys.value})"
        condition = all_of(keys.condition, items.condition, are_distinct)
        return Fit(condition, f"map({keys.value}, {items.value})")

    @property
    def needs_parsing(self) -> bool:
        return self.key.needs_parsing or self.item.needs_parsing


@dataclass(frozen=True)
class Structs(Capacity):
    """A struct column. Fields are matched by name, or in order if the column's fields have no names.

    A field that the value lacks becomes NULL. A value with a field that the column lacks does not fit.
    """

    fields: tuple[tuple[str | None, Capacity], ...]

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        if kind.id in TEXTS and all(name for name, _ in self.fields):
            texts = ", ".join(f"{quote_name(str(name))} VARCHAR" for name, _ in self.fields)
            parsed = f"TRY_CAST({value}::VARCHAR AS STRUCT({texts}))"
            fit = self.fit(parsed, DuckDBPyType(f"STRUCT({texts})"))
            return Fit(all_of(f"{parsed} NOTNULL", fit.condition), fit.value)
        if kind.id != "struct":
            return NEVER
        value_fields = [name for name, _ in kind.children]
        types = dict(zip(map(str.lower, value_fields), _inner_types(kind), strict=True))
        names = [name for name, _ in self.fields if name] or value_fields
        if len(names) != len(self.fields) or not types.keys() <= set(map(str.lower, names)):
            return NEVER
        conditions = []
        packed = []
        for name, (_, capacity) in zip(names, self.fields, strict=True):
            is_given = name.lower() in types
            field = f"struct_extract({value}, {quote_text(name)})" if is_given else "NULL::VARCHAR"
            fit = capacity.fit(field, types.get(name.lower(), VARCHAR))
            conditions.append(null_or(field, fit.condition))
            packed.append(f"{quote_name(name)} := {fit.value}")
        struct = f"CASE WHEN {value} NOTNULL THEN struct_pack({', '.join(packed)}) END"
        return Fit(all_of(*conditions), struct)

    @property
    def needs_parsing(self) -> bool:
        return any(capacity.needs_parsing for _, capacity in self.fields)


def _fit_each(values: str, kind: DuckDBPyType, capacity: Capacity) -> Fit:
    """Returns how a list fits if each of its items, of the type `kind`, must fit `capacity`."""
    fit = capacity.fit("item", kind)
    converted = f"list_transform({values}, lambda item: {fit.value})"
    if fit.condition == ALWAYS:
        return Fit(ALWAYS, converted)
    misfits = f"list_filter({values}, lambda item: NOT {null_or('item', fit.condition)})"
    return Fit(f"len({misfits}) = 0", converted)


def _inner_types(kind: DuckDBPyType) -> list[DuckDBPyType]:
    return [inner for _, inner in kind.children if isinstance(inner, DuckDBPyType)]

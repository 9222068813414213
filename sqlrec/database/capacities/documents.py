"""The capacity of a JSON column: which values it holds unchanged. `base.py` has the interface."""

from dataclasses import dataclass

from duckdb.sqltypes import VARCHAR, DuckDBPyType

from sqlrec.database.capacities.base import ALWAYS, NEVER, TEXTS, Capacity, Fit
from sqlrec.database.capacities.numeric import Floats, Integers
from sqlrec_runtime.spec.values.sql import quote_text

# Regular expressions, as SQL literals, for a string and for a number in a JSON text
_STRING = quote_text(r'"([^"\\]|\\.)*"')
_NUMBER = quote_text(r"-?\d[\d.eE+-]*")
# What a document's numbers must fit, in a column without `has_long_numbers`
_NUMBERS_OF_64_BITS = (Integers(-(2**63), 2**64 - 1), Floats(bits=64))


@dataclass(frozen=True)
class Json(Capacity):
    """A JSON column. Text must be valid JSON already, and any other value is converted to JSON."""

    has_long_numbers: bool = True  # If False, numbers are stored as 64-bit integers or floats.

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        if kind.id == "blob":
            return NEVER
        if kind.id in TEXTS:
            return Fit(f"json_valid({value}::VARCHAR)", value)
        document = f"to_json({value})::VARCHAR"
        if self.has_long_numbers or not ("HUGEINT" in str(kind) or "DECIMAL" in str(kind)):
            return Fit(ALWAYS, document)
        # Take the strings out of the document, and test each number that is left.
        numbers = f"regexp_extract_all(regexp_replace({document}, {_STRING}, '', 'g'), {_NUMBER})"
        is_kept = " OR ".join(
            capacity.fit("number", VARCHAR).condition for capacity in _NUMBERS_OF_64_BITS
        )
        changed = f"list_filter({numbers}, lambda number: NOT coalesce({is_kept}, false))"
        return Fit(f"len({changed}) = 0", document)

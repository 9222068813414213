"""Checks, in Spark's SQL, that new rows fit the columns of an existing table unchanged.

Other writes check their rows in DuckDB (`writers/fit.py`). Rows that were scored on Spark never
reach this process, so they are checked in the *spare*, the scratch table that holds them.
"""

from sqlrec.database.base import Place
from sqlrec.database.capacities.texts import Texts
from sqlrec.database.writers.fit import TargetColumn
from sqlrec.database.writers.runners import WarehouseRunner
from sqlrec.database.writers.warehouse import describe_existing


def require_fit(db: WarehouseRunner, spare: Place, targets: dict[str, TargetColumn]) -> None:
    """Raises for the first column of the spare with a value that its target column would change."""
    types = describe_existing(db, spare).columns
    misfits = {}
    for column, target in targets.items():
        if condition := _changes(db.quote(column), types[column], target):
            misfits[column] = f"max(if({condition}, CAST({db.quote(column)} AS STRING), NULL))"
    if not misfits:
        return
    (values,) = db.run(f"SELECT {', '.join(misfits.values())} FROM {db.qualified(spare)}")
    for column, value in zip(misfits, values, strict=True):
        if value is not None:
            raise targets[column].refusal(value, types[column].upper())


def _changes(value: str, value_type: str, target: TargetColumn) -> str:
    """Returns the SQL condition for a value that does not fit, or an empty text if all values fit."""
    text = f"CAST({value} AS STRING)"
    capacity = target.capacity
    if isinstance(capacity, Texts):
        conditions = []
        if capacity.max_characters is not None:
            conditions.append(f"length({text}) > {capacity.max_characters}")
        if capacity.is_padded:
            conditions.append(f"endswith({text}, ' ')")
        if not capacity.has_empty:
            conditions.append(f"{text} = ''")
        return " OR ".join(conditions)
    if value_type == target.declared:
        return ""
    stored = f"TRY_CAST({value} AS {target.declared})"
    # A value fits if it survives the cast there and back, or if it prints alike in both types.
    # The DOUBLE 0.1 passes only the second test as a FLOAT. Texts are compared, since maps cannot be.
    comes_back = f"CAST(TRY_CAST({stored} AS {value_type}) AS STRING) <=> {text}"
    return f"NOT ({comes_back} OR CAST({stored} AS STRING) <=> {text})"

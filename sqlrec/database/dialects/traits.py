"""Declares the ways in which databases on the generic path differ from each other.

The generic path (`database/generic.py`) serves any database through its SQLAlchemy dialect.
The defaults here are for an unknown database, and `known.py` has the traits of the known ones.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from sqlrec.database.capacities.base import Capacity
from sqlrec.database.dialects import catalogs, statements

SqlType = sa.types.TypeEngine[Any]
# Takes a reflected type, and the size that `Traits.sizes_query` gave for its column. Returns the
# column's capacity: which values it holds unchanged.
CapacityRule = Callable[[Any, int | None], Capacity]


@dataclass(frozen=True, kw_only=True)
class Traits:
    # Connecting
    packages: str = ""  # What to give to pip install, to get the dialect
    error_modules: tuple[str, ...] = ()  # Packages whose errors the driver passes on unwrapped
    preamble: str | None = None  # Run first on each connection
    halves_percents: bool = False  # The driver turns %% into %, even without parameters.

    # Transactions
    has_transactions: bool = True
    ddl_commits: bool = False  # CREATE, ALTER and DROP commit the open transaction.

    # Names and the catalog
    stored_name: Callable[[str], str] = lambda name: name  # Folds a name's case, even in quotes
    quotes_whole_paths: bool = False  # One pair of quotes may hold project.dataset.table.
    unsafe_in_names: str = ""  # The dialect would put these characters into its SQL unescaped.
    choosing_a_schema: str = "Write USE and its name first."  # Advice if no schema is selected
    current_schema: Callable[[sa.Connection], str | None] = catalogs.default_schema
    current_catalog: Callable[[sa.Connection], str | None] = catalogs.database_of_url
    # Returns the names of the columns of a query.
    column_names: Callable[[sa.Connection, str], list[str]] = catalogs.names_by_subquery
    # These two take a schema and a name, and return a view's SQL and a table's columns.
    view_definition: Callable[[sa.Connection, str | None, str], str] = catalogs.view_definition
    columns: Callable[[sa.Connection, str | None, str | None], catalogs.Columns] = (
        catalogs.reflected_columns
    )
    # Gives each column's name and a size that reflection leaves out. It takes :schema and :name.
    sizes_query: str | None = None

    # Types
    # The SQL type of a new column, by DuckDB's type, where SQLAlchemy's choice would not do
    column_types: Mapping[str, str] = field(default_factory=dict)
    # How a value is sent, by DuckDB's type, where the driver would change it
    bindings: Mapping[str, SqlType] = field(default_factory=dict)
    # What a column holds, by the name of its reflected class, where that class would mislead
    capacities: Mapping[str, CapacityRule] = field(default_factory=dict)
    decimal_type: Callable[[int, int], SqlType] = statements.roomy_decimal  # Takes digits and scale
    long_text: tuple[int, str] | None = None  # A size in bytes, and the type for longer text

    # Statements
    max_parameters: int = 10_000  # In one statement
    has_indexes: bool = True  # Whether a rebuilt table should get the old indexes
    # A template that makes an empty {copy} with the {columns} of {table}, in their own types
    empty_copy: str | None = None
    # A template that switches writing into the identity column of {table} {on_or_off}
    identity_insert: str | None = None
    comment_statements: Callable[[sa.Table, str], list[sa.Executable]] = statements.set_comment
    rename_statement: Callable[[statements.Rename], str] = statements.rename_in_schema

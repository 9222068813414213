"""The traits of each known database that sqlrec reaches only through its SQLAlchemy dialect.

`traits.py` explains each field. tests/dialects cites the vendor's document behind each fact.
"""

import re
from dataclasses import replace

import sqlalchemy as sa

from sqlrec.database.dialects import bindings, capacities, catalogs, statements
from sqlrec.database.dialects.traits import Traits

_ZONED = "timestamp with time zone"  # DuckDB's id of TIMESTAMPTZ

SNOWFLAKE = Traits(
    packages="snowflake-sqlalchemy",
    ddl_commits=True,
    current_catalog=catalogs.selected("CURRENT_DATABASE()"),
    sizes_query=(
        "SELECT column_name, datetime_precision FROM information_schema.columns "
        "WHERE table_schema = :schema AND table_name = :name"
    ),
    bindings=bindings.ON_SNOWFLAKE,
    capacities=capacities.ON_SNOWFLAKE,
    has_indexes=False,
    empty_copy=statements.CREATE_TABLE_AS,
    rename_statement=statements.rename_to_path,
)
BIGQUERY = Traits(
    packages="sqlalchemy-bigquery",
    error_modules=("google", "requests"),
    halves_percents=True,
    has_transactions=False,
    quotes_whole_paths=True,
    choosing_a_schema="Write dataset.table, or end the URL with the dataset: bigquery://project/dataset",
    current_schema=catalogs.dialect_attribute("dataset_id"),
    current_catalog=catalogs.dialect_attribute("project_id"),
    view_definition=catalogs.view_definition_on_bigquery,
    columns=catalogs.columns_on_bigquery,
    column_types={_ZONED: "TIMESTAMP"},
    capacities=capacities.ON_BIGQUERY,
    decimal_type=statements.decimal_on_bigquery,
    has_indexes=False,
    empty_copy=statements.CREATE_TABLE_AS,
)
REDSHIFT = Traits(
    packages="sqlalchemy-redshift psycopg2-binary",
    preamble="SET extra_float_digits TO 2",  # Or else a float is read with only 15 digits
    stored_name=lambda name: re.sub("[A-Z]+", lambda letters: letters[0].lower(), name),
    unsafe_in_names="'\\:",
    choosing_a_schema="Write SET search_path TO and its name first.",
    columns=catalogs.columns_on_redshift,
    column_types={"varchar": "VARCHAR(65535)", "blob": "VARBYTE(1024000)"},
    bindings=bindings.ON_REDSHIFT,
    capacities=capacities.ON_REDSHIFT,
    has_indexes=False,
    empty_copy=statements.CREATE_TABLE_AS,
    comment_statements=statements.set_comment_on_redshift,
)
TRINO = Traits(
    packages="'trino[sqlalchemy]'",
    error_modules=("trino", "requests"),
    has_transactions=False,
    stored_name=lambda name: name.lower(),
    current_schema=catalogs.selected("current_schema"),
    current_catalog=catalogs.selected("current_catalog"),
    column_types={
        "time": "TIME(6)",
        "timestamp": "TIMESTAMP(6)",
        _ZONED: "TIMESTAMP(6) WITH TIME ZONE",
    },
    has_indexes=False,  # The dialect reports a table's partitions as one.
    empty_copy=statements.CREATE_TABLE_AS,
    rename_statement=statements.rename_to_path,
)
SQL_SERVER = Traits(
    current_catalog=catalogs.selected("DB_NAME()"),
    column_names=catalogs.names_on_sql_server,
    sizes_query=(
        "SELECT name, scale FROM sys.columns "
        "WHERE object_id = OBJECT_ID(QUOTENAME(:schema) + '.' + QUOTENAME(:name))"
    ),
    column_types={"timestamp": "DATETIME2"},
    bindings=bindings.ON_SQL_SERVER,
    capacities=capacities.ON_SQL_SERVER,
    max_parameters=2000,  # The server allows 2,100.
    empty_copy=statements.SELECT_INTO,
    identity_insert="SET IDENTITY_INSERT {table} {on_or_off}",
    comment_statements=statements.set_comment_on_sql_server,
    rename_statement=statements.rename_on_sql_server,
)
ORACLE = Traits(
    ddl_commits=True,
    sizes_query=(
        "SELECT column_name, COALESCE(data_scale, data_length) FROM all_tab_columns "
        "WHERE owner = :schema AND table_name = :name"
    ),
    column_types={
        "float": "BINARY_DOUBLE",
        "double": "BINARY_DOUBLE",
        "varchar": "VARCHAR2(4000 CHAR)",
        "time": "VARCHAR2(15 CHAR)",
        "timestamp": "TIMESTAMP",
        _ZONED: "TIMESTAMP WITH TIME ZONE",
    },
    bindings=bindings.ON_ORACLE,
    capacities=capacities.ON_ORACLE,
    long_text=(4000, "CLOB"),  # A CLOB can be neither compared nor a key.
    empty_copy=statements.CREATE_TABLE_AS,
)

_BY_SCHEME = {
    "snowflake": SNOWFLAKE,
    "bigquery": BIGQUERY,
    "redshift": REDSHIFT,
    "trino": TRINO,
    "mssql": SQL_SERVER,
    "mssql+pymssql": replace(SQL_SERVER, bindings=bindings.ON_PYMSSQL),
    "oracle": ORACLE,
}


def traits_of(url: sa.URL) -> Traits:
    """Returns the traits for a URL's driver, or else for its database, or else the defaults."""
    return _BY_SCHEME.get(url.drivername) or _BY_SCHEME.get(url.get_backend_name(), Traits())

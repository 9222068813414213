"""A temporary DuckDB with a memory limit, in which comparisons and the console add up their rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from sqlrec_runtime.errors import Error
from sqlrec_runtime.parallel import THREADS
from sqlrec_runtime.spec.values.sql import quiet_duckdb

# The database's memory limit is this for each thread, and at least twice this.
_MEGABYTES_FOR_A_THREAD = 250


@contextmanager
def scratch_database(folder: Path, threads: int = THREADS) -> Iterator[duckdb.DuckDBPyConnection]:
    """Opens an empty database that spills to `folder` what does not fit in its memory.

    DuckDB's errors within the block become sqlrec's, and its interruption a KeyboardInterrupt.
    """
    with quiet_duckdb(
        threads=threads,
        memory_limit=f"{max(threads, 2) * _MEGABYTES_FOR_A_THREAD}MB",
        temp_directory=str(folder / "spilled"),
        preserve_insertion_order=False,
    ) as connection:
        try:
            yield connection
        except duckdb.InterruptException:
            raise KeyboardInterrupt from None
        except duckdb.Error as error:
            raise Error(f"The rows cannot be added up. {error}") from None

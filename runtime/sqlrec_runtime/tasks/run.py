"""The task of TO RUN, which runs a built-in program or a user's own on the query's rows."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.programs.process import run_process
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Finished, Started
from sqlrec_runtime.spec.programs import is_built_in, read_arguments
from sqlrec_runtime.tasks.job import Job, task


@task
def run(
    program: str,
    *,
    data: str,
    command: Sequence[str],
    outputs: Sequence[str],
    table: str | None = None,
) -> None:
    """Runs `command` on the Parquet file `data`, and checks that it wrote the files `outputs`.

    All files are in the folder of `program`, the generated program that calls this. `table` is the
    file of the table that an argument of a built-in program names.
    """
    folder = Job(program).folder
    name = Path(command[0]).name
    paths = [folder / each for each in outputs]
    for path in paths:  # An earlier run's output must not be taken for this run's.
        path.unlink(missing_ok=True)
    emit(Started(f"Running {name}"))
    if is_built_in(command[0]):
        from sqlrec_runtime.programs.binning import PROGRAMS

        arguments = read_arguments(command)
        earlier = Dataset(folder / table, f"The table {arguments.table}") if table else None
        results = PROGRAMS[name](Dataset(folder / data), earlier, arguments)
        for result, path in zip(results, paths, strict=True):
            pq.write_table(result, path)
    else:
        run_process(command, folder / data, paths)
        for index, path in enumerate(paths):
            if fault := _fault(path):
                raise Error(
                    f"{name} succeeded, but SQLREC_OUTPUTS[{index}] {fault}, so nothing was written. "
                    f"INTO needs {count_of(len(paths), 'Parquet file')}."
                )
    emit(Finished({"outputs": list(outputs)}))


def _fault(path: Path) -> str | None:
    """What is wrong with an output file, as part of a message, or None if nothing is.

    The whole file is read, so that no table is written before a later output proves damaged.
    """
    if not path.is_file():
        return "is not a file" if path.exists() else "is missing"
    try:
        with pq.ParquetFile(path) as file:
            names = [name.lower() for name in file.schema_arrow.names]
            if not names or not all(names) or len(set(names)) < len(names):
                return "does not have columns with distinct names"
            for batch in file.iter_batches():
                batch.validate(full=True)
    except (OSError, pa.ArrowException) as error:
        return f"cannot be read ({str(error).splitlines()[0].rstrip('.')})"
    return None

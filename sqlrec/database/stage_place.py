"""Sends a stage's parts to the folder or bucket that --stage names.

A stage holds a query's rows for a worker, as Parquet files called parts. Its *place* is where the
parts go if not into the job's own folder. The job's folder then keeps only an index of them.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from sqlrec_runtime.data.parts import new_part, part_of
from sqlrec_runtime.store.locations import open_blobs

_PLACE = "_place"  # The file in a stage's folder that holds the path or URL of its place


def send_parts_to(folder: Path, place: str) -> None:
    """Makes whatever a database later stages at `folder` go to the path or URL `place`."""
    folder.mkdir(exist_ok=True)
    (folder / _PLACE).write_text(place, "utf-8")


@contextmanager
def writing_parts(folder: Path) -> Iterator[Callable[[int], AbstractContextManager[Path]]]:
    """Yields a function that takes a part's number, and returns a context with the path to write.

    Write at least one part: the index takes its schema from the last one.
    """
    if not (folder / _PLACE).exists():
        yield partial(new_part, folder)
        return
    import pyarrow.parquet as pq

    from sqlrec_runtime.data.stage import INDEX, Part, write_index

    place = open_blobs((folder / _PLACE).read_text("utf-8"), "the stage")
    draft = folder / "draft"
    parts = []

    @contextmanager
    def sent_part(number: int) -> Iterator[Path]:
        yield draft
        name = part_of(folder, number).name
        place.put(name, draft.read_bytes())
        parts.append(Part.of_file(draft)._replace(location=f"{place.location}/{name}"))

    yield sent_part
    write_index(folder / INDEX, pq.read_schema(draft), parts)
    draft.unlink()

"""Sends a stage's parts to the folder or bucket of --stage. The job's folder keeps their index."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from sqlrec_runtime.data.parts import new_part, part_of
from sqlrec_runtime.store.locations import open_blobs

_PLACE = "_place"


def send_parts_to(folder: Path, place: str) -> None:
    """From now on, what a database stages at `folder` goes to this path or URL."""
    folder.mkdir(exist_ok=True)
    (folder / _PLACE).write_text(place, "utf-8")


@contextmanager
def writing_parts(folder: Path) -> Iterator[Callable[[int], AbstractContextManager[Path]]]:
    """Yields a function like `new_part`, which takes a part's number. Write at least one part."""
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
        place.put(name := part_of(folder, number).name, draft.read_bytes())
        parts.append(Part.of_file(draft)._replace(location=f"{place.location}/{name}"))

    yield sent_part
    write_index(folder / INDEX, pq.read_schema(draft), parts)
    draft.unlink()

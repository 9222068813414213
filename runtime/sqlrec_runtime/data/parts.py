"""A folder of numbered Parquet files, which one process can read while another still writes it.

A query's stored result (its *stage*) and the output of TO PREDICT can take this form. Each file is
a *part*. A marker file says that no more parts will come.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

_COMPLETE = "_SUCCESS"
_POLL_SECONDS = 0.005


def is_in_parts(path: Path) -> bool:
    """Whether the path names a folder of parts rather than one file. It need not exist yet."""
    return not path.suffix or path.is_dir()


def part_of(folder: Path, number: int) -> Path:
    return folder / f"{number:06}.parquet"


def files_of(path: Path) -> list[Path]:
    """The parts that a folder has so far, in order. For a single file, that file."""
    return sorted(path.glob("[!._]*.parquet")) if path.is_dir() else [path]


@contextmanager
def new_part(folder: Path, number: int) -> Iterator[Path]:
    """Yields a temporary path to write to, which becomes the part when the block ends."""
    folder.mkdir(exist_ok=True)
    draft = folder / "draft"
    yield draft
    draft.rename(part_of(folder, number))


def complete(folder: Path) -> None:
    """Marks the folder as having all its parts."""
    (folder / _COMPLETE).touch()


def is_complete(folder: Path) -> bool:
    return (folder / _COMPLETE).exists()


def follow(folder: Path, meanwhile: Callable[[], object] = lambda: None) -> Iterator[Path]:
    """Yields each part as it appears, until the folder is complete.

    It calls `meanwhile` while it waits.
    """
    for number in count():
        part = part_of(folder, number)
        while not (is_complete(folder) | part.exists()):
            meanwhile()
            time.sleep(_POLL_SECONDS)
        if not part.exists():
            return
        yield part

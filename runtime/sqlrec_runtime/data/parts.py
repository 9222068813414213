"""A stage in parts: a folder of numbered Parquet files, which can be read while it grows."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

_COMPLETE = "_SUCCESS"
_POLL_SECONDS = 0.005


def is_in_parts(path: Path) -> bool:
    return not path.suffix or path.is_dir()


def part_of(folder: Path, number: int) -> Path:
    return folder / f"{number:06}.parquet"


def files_of(path: Path) -> list[Path]:
    """The parts so far, or the one file."""
    return sorted(path.glob("[!._]*.parquet")) if path.is_dir() else [path]


@contextmanager
def new_part(folder: Path, number: int) -> Iterator[Path]:
    """A path to write to. The part appears whole when the block ends."""
    folder.mkdir(exist_ok=True)
    yield (draft := folder / "draft")
    draft.rename(part_of(folder, number))


def complete(folder: Path) -> None:
    (folder / _COMPLETE).touch()


def is_complete(folder: Path) -> bool:
    return (folder / _COMPLETE).exists()


def follow(folder: Path, meanwhile: Callable[[], object] = lambda: None) -> Iterator[Path]:
    """Each part as it appears, until the folder is complete."""
    for part in (part_of(folder, number) for number in count()):
        while not (is_complete(folder) | part.exists()):
            meanwhile()
            time.sleep(_POLL_SECONDS)
        if not part.exists():
            return
        yield part

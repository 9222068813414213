"""EXPORT MODEL."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from sqlrec.compiler.check import check_export, model_ref
from sqlrec.compiler.options import at
from sqlrec.compiler.render import write_program
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context, ProgramStatement
from sqlrec.statements.embeddings import write_delta
from sqlrec_runtime.errors import Error
from sqlrec_runtime.paths import full_path
from sqlrec_runtime.spec.declaration import OptionError
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import MissingModelError, StoredModel

_RESULT_TYPES = {
    "model": pa.string(),
    "version": pa.int64(),
    "format": pa.string(),
    "path": pa.string(),
}


class Export(ProgramStatement):
    def __init__(self, statement: syntax.ExportModel) -> None:
        self._statement = statement

    def prepare(self, context: Context, folder: Path) -> Path:
        statement, source = self._statement, self._statement.source
        self._model = self._use(context.model_to_run(source, statement.model))
        if self._model.stored and not context.compiling:
            with at(source, statement.folder):
                _target(statement, self._model.stored)
        return write_program(
            folder, "export", source.text, model=self._model.reference, store=self._model.store
        )

    def publish(self, context: Context, folder: Path, outcome: dict[str, Any]) -> Result:
        stored = self._model.stored
        assert stored is not None
        target = _target(self._statement, stored)
        with _appearing_whole(target) as draft:
            for path in Path(outcome["output"]).iterdir():
                shutil.move(path, draft)
        return _result(stored, outcome["format"], target)


def export_delta(statement: syntax.ExportModel, context: Context) -> Result:
    source, number = statement.source, check_export(statement).since
    stored, since = context.open_model(source, statement.model), None
    with at(source, statement.folder, statement.options):
        if number is not None:
            if number >= stored.metadata.version:
                raise OptionError(
                    "export.since", f"export.since must be a version before {stored}."
                )
            try:
                since = context.store(model_ref(source, statement.model)).open(
                    ModelRef(stored.name, number)
                )
            except MissingModelError as error:
                raise OptionError(
                    "export.since", f"{error} Without export.since, all ids are written."
                ) from None
        target = _target(statement, stored)
        with _appearing_whole(target) as draft:
            write_delta(stored, since, draft)
    return _result(stored, "delta", target)


def _target(statement: syntax.ExportModel, stored: StoredModel) -> Path:
    if "://" in statement.folder.text:
        raise Error("EXPORT MODEL writes to a folder on this machine. Copy it from there.")
    target = full_path(statement.folder.text) / str(stored.metadata.version)
    if target.exists():
        raise Error(
            f"{target} exists, and an export never overwrites. Remove it, or choose another folder."
        )
    return target


@contextmanager
def _appearing_whole(target: Path) -> Iterator[Path]:
    """A server that watches the folder never sees half of a version."""
    draft = target.with_name(f".draft-{uuid.uuid4().hex}")
    try:
        draft.mkdir(parents=True)
        yield draft
        draft.rename(target)
    except OSError as error:
        raise Error(f"Cannot write {target}: {error.strerror}.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _result(stored: StoredModel, kind: str, target: Path) -> Result:
    row = [stored.name, stored.metadata.version, kind, str(target)]
    return Result.of([dict(zip(_RESULT_TYPES, row, strict=True))], _RESULT_TYPES)

"""EXPORT MODEL: writes a stored version to `folder/<version>`, for serving outside sqlrec.

A worker process converts the model. A *delta*, which holds only the embeddings that changed since
an earlier version, is written straight from the store.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self, TypedDict

from sqlrec.compiler.options import at, model_ref
from sqlrec.compiler.render import write_program
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import WITH, Clause, Want
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.model_verb import ModelVerb
from sqlrec.statements.program import ProgramSteps
from sqlrec_runtime.catalog.checks import require_rows_model
from sqlrec_runtime.errors import Error
from sqlrec_runtime.paths import full_path
from sqlrec_runtime.scratch import locked_scratch_folder
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.options.declaration import Groups, OptionError
from sqlrec_runtime.spec.options.verbs import ExportOptions
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.versions import MissingModelError

_RESULT_TYPES = {"model": "string", "version": "int64", "format": "string", "path": "string"}
# The file by which an existing export's format is recognized
_FORMATS = {
    "saved_model.pb": "savedmodel",
    "model.onnx": "onnx",
    "delta.parquet": "delta",
    "model.json": "xgboost",
}


@dataclass(frozen=True, kw_only=True)
class ExportModel(ModelVerb):
    keywords = "EXPORT MODEL"
    usage = "model TO 'folder' [WITH options]"
    clauses = (Clause("TO", Want.NOTHING, required=True), WITH)
    option_groups: ClassVar[Groups] = [("export.", ExportOptions)]

    folder: syntax.Name

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        model = cursor.model()
        cursor.expect("TO")
        return cls(model=model, folder=cursor.name("a folder"), options=cursor.options())

    def check(self) -> list[str]:
        notices = super().check()
        options = self.settings(ExportOptions)
        if options.since is not None and options.format != "delta":
            message = "export.since needs export.format = delta."
            with self.at_model():
                raise OptionError("export.since", message, in_value=False)
        return notices

    @property
    def has_program(self) -> bool:
        """False for a delta, which is written from the store alone."""
        return self.settings(ExportOptions).format != "delta"

    def steps(self) -> ProgramSteps:
        return _Steps(self)


class _Outcome(TypedDict):
    format: str
    output: str  # The folder that the program wrote


class _Steps(ProgramSteps):
    def __init__(self, statement: ExportModel) -> None:
        self._statement = statement
        self._options = statement.settings(ExportOptions)

    def shortcut(self, context: Context) -> Result | None:
        """Skips an export that exists, if asked to, or writes a delta. Neither needs a worker."""
        statement = self._statement
        stored = context.open_model(statement.source, statement.model)
        with at(statement.source, statement.model):
            require_rows_model(stored.metadata, "EXPORT MODEL")
        if self._options.if_exists == "skip":
            target = _version_folder(statement, stored)
            if target.exists():
                _require_same_model(target, stored)
                context.emit(Notice(f"{target} exists, so {stored} is not exported again."))
                return _result(stored, _format_at(target), target)
        if self._options.format == "delta":
            return _export_delta(statement, stored, self._options.since, context)
        return None

    def prepare(self, context: Context, folder: Path) -> Path:
        statement = self._statement
        source = self._statement.source
        self._model = self._find_model(context, source, statement.model)
        if self._model.stored and not context.compiling:
            with at(source, statement.folder):
                _unused_folder(statement, self._model.stored)
        return write_program(
            "export.py.j2",
            folder,
            statement,
            model=self._model.reference,
            store=self._model.store,
            format=self._options.format,
        )

    def publish(self, context: Context, folder: Path, outcome: _Outcome) -> Result:
        stored = self._model.stored
        assert stored is not None
        target = _unused_folder(self._statement, stored)
        with _atomic_folder(target) as draft:
            for path in Path(outcome["output"]).iterdir():
                shutil.move(path, draft)
        return _result(stored, outcome["format"], target)


def _export_delta(
    statement: ExportModel, stored: StoredModel, since_version: int | None, context: Context
) -> Result:
    from sqlrec.statements.embeddings import write_delta  # It loads DuckDB.

    source = statement.source
    since = None
    with at(source, statement.folder, statement.options):
        if since_version is not None:
            if since_version >= stored.metadata.version:
                raise OptionError(
                    "export.since", f"export.since must be a version before {stored}."
                )
            try:
                since = context.store(model_ref(source, statement.model)).open(
                    ModelRef(stored.name, since_version)
                )
            except MissingModelError as error:
                raise OptionError(
                    "export.since", f"{error} Without export.since, all ids are written."
                ) from None
        target = _unused_folder(statement, stored)
        with _atomic_folder(target) as draft:
            write_delta(stored, since, draft)
    return _result(stored, "delta", target)


def _version_folder(statement: ExportModel, stored: StoredModel) -> Path:
    if "://" in statement.folder.text:
        raise statement.source.error(
            "EXPORT MODEL writes to a folder on this machine. Copy it from there.",
            statement.folder.span,
        )
    return full_path(statement.folder.text) / str(stored.metadata.version)


def _unused_folder(statement: ExportModel, stored: StoredModel) -> Path:
    """Returns the folder to export to, or raises an error if it exists."""
    target = _version_folder(statement, stored)
    if target.exists():
        raise Error(
            f"{target} exists, and an export never overwrites. Remove it, choose another folder, "
            "or add WITH export.if_exists = skip."
        )
    return target


def _require_same_model(target: Path, stored: StoredModel) -> None:
    """Raises an error if an existing export says that it is of another model."""
    with suppress(OSError, ValueError, KeyError):
        exported = json.loads((target / "signature.json").read_bytes())["model"]
        if exported != str(stored):
            raise Error(
                f"{target} holds {exported}, not {stored}. Give each model a folder of its own."
            )


def _format_at(target: Path) -> str | None:
    return next((kind for file, kind in _FORMATS.items() if (target / file).exists()), None)


@contextmanager
def _atomic_folder(target: Path) -> Iterator[Path]:
    """Yields a draft folder, and renames it to `target` once the block has filled it.

    So a server that watches the parent folder never sees half of a version.
    """
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with locked_scratch_folder(target.parent, ".draft-") as holder:
            draft = holder / target.name
            draft.mkdir()
            yield draft
            draft.rename(target)
    except OSError as error:
        raise Error(f"Cannot write {target}: {error.strerror}.") from None


def _result(stored: StoredModel, kind: str | None, target: Path) -> Result:
    row = [stored.name, stored.metadata.version, kind, str(target)]
    return Result.of([dict(zip(_RESULT_TYPES, row, strict=True))], _RESULT_TYPES)

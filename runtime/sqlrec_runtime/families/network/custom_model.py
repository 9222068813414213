"""Imports a user's own model, and words the failures of its code."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module, invalidate_caches
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from sqlrec_runtime.errors import Error, suggest

CODE_VARIABLE = "SQLREC_JOB_CODE"  # The folder with a job's copy of --code
_LIBRARIES = (
    "/keras/",
    "/tensorflow/",
    "/sqlrec_runtime/",
    "<frozen",
    "/importlib/",
    "/contextlib",
)


def import_factory(name: str) -> Callable[..., object]:
    module_name, _, attribute = name.rpartition(".")
    folders = [str(Path.cwd())]
    if shipped := os.environ.get(CODE_VARIABLE):
        folders.insert(0, shipped)
    invalidate_caches()
    sys.path[:0] = folders
    try:
        with users_code(name):
            try:
                module = import_module(module_name)
            except ModuleNotFoundError as error:
                if not f"{module_name}.".startswith(f"{error.name}."):
                    raise
                raise Error(_missing_module_text(name)) from None
    finally:
        # From now on the user's files come last, so that none shadows a library.
        for folder in folders:
            sys.path.remove(folder)
            if folder not in sys.path:
                sys.path.append(folder)
    public = [each for each in dir(module) if callable(getattr(module, each))]
    folded = {each.lower(): each for each in public}
    found = attribute if attribute in public else folded.get(attribute.lower())
    if found is None:
        raise Error(
            f"The module {module_name} has no model {attribute}.{suggest(attribute, public)}"
        )
    return getattr(module, found)


def require_module(name: str) -> None:
    """Looks for the outermost package, without running any of it."""
    package = name.partition(".")[0]
    invalidate_caches()
    if PathFinder.find_spec(package, [str(Path.cwd())]) is None and find_spec(package) is None:
        raise Error(_missing_module_text(name))


def _missing_module_text(name: str) -> str:
    module = name.rpartition(".")[0]
    return (
        f"The model {name} needs the Python module {module}, which is neither in {Path.cwd()} nor "
        f"installed. Run from the folder that holds {module.replace('.', '/')}.py, or install it."
    )


def constructor(
    name: str, outputs: int | list[int], keywords: Mapping[str, object]
) -> Callable[[], object]:
    """Option names fold to lower case, so they are matched to the parameters without case."""
    factory = import_factory(name)
    with users_code(name):
        # Keras hides a class's own signature behind that of its __new__.
        is_class = inspect.isclass(factory)
        signature = inspect.signature(factory.__init__ if is_class else factory)
    parameters = list(signature.parameters.values())[is_class:]
    named = [
        each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    spellings = {each.name.lower(): each.name for each in named}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    options = [f"model.{each}" for each in spellings if each != "outputs"]
    for key in keywords:
        if key == "outputs" or (key not in spellings and not takes_any):
            raise Error(f"{name} has no option model.{key}.{suggest(f'model.{key}', options)}")
    arguments = {spellings.get(key, key): value for key, value in keywords.items()}
    if "outputs" in spellings or (takes_any and not is_class):
        arguments["outputs"] = outputs
    for each in named:
        if each.default is each.empty and each.name not in arguments:
            raise Error(f"{name} needs the option model.{each.name}. Set it in WITH.")
    return partial(factory, **arguments)


@contextmanager
def users_code(name: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [each for each in frames if not any(part in each.filename for part in _LIBRARIES)]
        place = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
        # Keras wraps the cause in bold, between a preamble and a list of arguments.
        text = str(error).rpartition("\x1b[1m")[2].partition("\x1b[0m")[0].strip()
        raise Error(
            f"The model {name} failed{place}: {type(error).__name__}: {text[:1000]}"
        ) from None

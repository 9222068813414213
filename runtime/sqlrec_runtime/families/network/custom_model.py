"""Imports a user's own model, named as in TO TRAIN module.Model, and reports failures of its code.

The factory is the class or function that the name stands for. It returns a Keras model or an
Estimator.
"""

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
_MAX_ERROR_CHARACTERS = 1000  # The message of a user's exception is cut to this length.
# A traceback's frames in these paths are not the user's code.
_LIBRARIES = (
    "/keras/",
    "/tensorflow/",
    "/sqlrec_runtime/",
    "<frozen",
    "/importlib/",
    "/contextlib",
)


def import_factory(name: str) -> Callable[..., object]:
    """Imports `module.Name`, looking first in the job's code and the working folder.

    If the module has no such name, one that differs only in case is taken.
    """
    module_name, _, attribute = name.rpartition(".")
    folders = [str(Path.cwd())]
    job_code = os.environ.get(CODE_VARIABLE)
    if job_code:
        folders.insert(0, job_code)
    invalidate_caches()
    sys.path[:0] = folders
    try:
        with users_code(name):
            try:
                module = import_module(module_name)
            except ModuleNotFoundError as error:
                # If the user's module fails to import another one, that is a fault of its code.
                if not f"{module_name}.".startswith(f"{error.name}."):
                    raise
                raise Error(_missing_module_text(name)) from None
    finally:
        # From now on the user's files come last, so that none shadows a library.
        for folder in folders:
            sys.path.remove(folder)
            if folder not in sys.path:
                sys.path.append(folder)
    callables = [each for each in dir(module) if callable(getattr(module, each))]
    by_lower_case = {each.lower(): each for each in callables}
    factory_name = attribute if attribute in callables else by_lower_case.get(attribute.lower())
    if factory_name is None:
        raise Error(
            f"The module {module_name} has no model {attribute}.{suggest(attribute, callables)}"
        )
    return getattr(module, factory_name)


def require_module(name: str) -> None:
    """Raises unless the model's top-level package can be found. It runs none of the package."""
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
    """Returns a function that builds the user's model, with its model.* options as arguments.

    Option names fold to lower case, so they are matched to the parameters without case. An
    option without a parameter is refused, and so is a required parameter without an option.
    """
    factory = import_factory(name)
    with users_code(name):
        # Keras hides a class's own signature behind that of its __new__.
        is_class = inspect.isclass(factory)
        signature = inspect.signature(factory.__init__ if is_class else factory)
    parameters = list(signature.parameters.values())
    if is_class:
        parameters = parameters[1:]  # Without self
    named = [
        parameter
        for parameter in parameters
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]
    spellings = {parameter.name.lower(): parameter.name for parameter in named}
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    options = [f"model.{key}" for key in spellings if key != "outputs"]
    for key in keywords:
        if key == "outputs" or (key not in spellings and not takes_any):
            raise Error(f"{name} has no option model.{key}.{suggest(f'model.{key}', options)}")
    arguments = {spellings.get(key, key): value for key, value in keywords.items()}
    if "outputs" in spellings or (takes_any and not is_class):
        arguments["outputs"] = outputs
    for parameter in named:
        if parameter.default is parameter.empty and parameter.name not in arguments:
            raise Error(f"{name} needs the option model.{parameter.name}. Set it in WITH.")
    return partial(factory, **arguments)


@contextmanager
def users_code(name: str) -> Iterator[None]:
    """Turns any exception in the block into an Error that names the model and the user's line."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        user_frames = [
            frame for frame in frames if not any(part in frame.filename for part in _LIBRARIES)
        ]
        place = (
            f" at {user_frames[-1].filename}, line {user_frames[-1].lineno}" if user_frames else ""
        )
        # Keras wraps the cause in bold, between a preamble and a list of arguments.
        text = str(error).rpartition("\x1b[1m")[2].partition("\x1b[0m")[0].strip()
        raise Error(
            f"The model {name} failed{place}: {type(error).__name__}: {text[:_MAX_ERROR_CHARACTERS]}"
        ) from None

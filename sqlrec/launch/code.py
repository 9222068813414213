"""The files of `submit --code`: users' own models, which travel with a job."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.families.network.custom_model import CODE_VARIABLE

_MIB = 2**20
_MAX_BYTES = 100 * _MIB  # The limit on all files of --code together
# A user's module with one of these names would hide a library that the worker needs.
_LIBRARIES = {"keras", "numpy", "pandas", "pyarrow", "sqlrec", "sqlrec_runtime", "tensorflow"}


@dataclass(frozen=True)
class Code:
    root: Path  # The folder that imports start from
    files: list[Path]

    @classmethod
    def at(cls, path: Path) -> "Code":
        """Collects and checks the files of a module, a package, or a folder of those."""
        path = Path(os.path.normpath(path.absolute()))
        is_importable = path.is_file() or (path / "__init__.py").exists()
        root = path.parent if is_importable else path
        code = cls(root, [path] if path.is_file() else files_in(path))
        if not any(file.suffix == ".py" for file in code.files):
            raise Error(f"--code {path} has no .py file. Give a module, or a folder of modules.")
        size = sum(file.stat().st_size for file in code.files)
        if size > _MAX_BYTES:
            raise Error(
                f"--code {path} holds {size // _MIB:,} MiB, and the limit is {_MAX_BYTES // _MIB}. "
                "Give a folder with the models' code alone."
            )
        hidden = code.modules & (_LIBRARIES | sys.stdlib_module_names)
        if hidden:
            raise Error(
                f"--code {path} would hide the library {listing(sorted(hidden))}. Rename your file."
            )
        return code

    @property
    def modules(self) -> set[str]:
        """The names of the top-level modules and packages."""
        names = (file.relative_to(self.root) for file in self.files if file.suffix == ".py")
        return {name.parts[0].removesuffix(".py") for name in names}

    def copy_to(self, folder: Path) -> None:
        for file in self.files:
            copy = folder / file.relative_to(self.root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def files_in(folder: Path) -> list[Path]:
    """Lists the files under a folder, without caches, virtual environments and hidden files.

    Hidden files are left out because they often hold keys.
    """
    files = []
    for path in sorted(folder.glob("[!.]*")):
        if path.is_file():
            files.append(path)
        elif not (path.is_symlink() or path.name == "__pycache__" or any(path.glob("pyvenv.cfg"))):
            files += files_in(path)
    return files


def make_importable(root: Path) -> None:
    """Lets this process and its workers import from `root`, ahead of the working folder's modules."""
    # The runtime looks for a model's module here first, whatever the order of sys.path.
    os.environ[CODE_VARIABLE] = str(root)
    sys.path.append(str(root))
    paths = filter(None, [str(root), os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)

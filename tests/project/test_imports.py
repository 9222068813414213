"""What import-linter's contracts cannot see: imports by name, at run time."""

import subprocess
import sys

from support import ROOT


def modules_in(package):
    for path in sorted(package.rglob("*.py")):
        yield ".".join(path.relative_to(package.parent).with_suffix("").parts)


def test_the_front_never_imports_tensorflow():
    names = [name for name in modules_in(ROOT / "sqlrec") if "__" not in name]
    program = f"import sys, {', '.join(names)}; print({{'tensorflow', 'keras'}} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "set()\n", done.stderr

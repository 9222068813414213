"""The rules on who may import whom."""

import ast
import subprocess
import sys

from support import ROOT


def modules_in(package):
    for path in sorted(package.rglob("*.py")):
        yield path, ".".join(path.relative_to(package.parent).with_suffix("").parts)


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (getattr(node, "module", None) or alias.name for alias in node.names)


def test_the_runtime_never_imports_the_front():
    for path, _ in modules_in(ROOT / "runtime/sqlrec_runtime"):
        assert "sqlrec" not in [name.partition(".")[0] for name in imported_by(path)], path


def test_the_front_never_imports_tensorflow():
    names = [name for _, name in modules_in(ROOT / "sqlrec") if "__" not in name]
    program = f"import sys, {', '.join(names)}; print({{'tensorflow', 'keras'}} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "set()\n", done.stderr

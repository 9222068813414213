"""Nothing else runs the benchmarks, so a rename in the product would break them unseen."""

import runpy

import pytest

from support import ROOT


@pytest.mark.parametrize("script", sorted(ROOT.glob("benchmarks/*.py")), ids=lambda path: path.name)
def test_a_script_imports(script):
    assert runpy.run_path(str(script))["__doc__"], "it is the script's --help"

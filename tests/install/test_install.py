"""A wheel and the git URL, each in a new environment outside the checkout. Run by `make test-install`."""

import re
import subprocess
from contextlib import contextmanager

import httpx
import pytest

from environments import installed, wheel
from manual.reader import Reader
from support import ROOT

REPOSITORY = f"git+{ROOT.as_uri()}"
FIRST_RELEASE = "6539cb1"


@contextmanager
def running_demo(program):
    """Yields a client of `sqlrec demo`, whose only line on stdout has its address."""
    with subprocess.Popen([program, "demo"], stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline())[0]
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                yield client
        finally:
            process.terminate()


@pytest.fixture
def from_wheel(tmp_path):
    return installed(wheel(tmp_path), "env")


@pytest.fixture
def from_git():
    return installed(REPOSITORY, "env")


@pytest.mark.parametrize("environment", ["from_wheel", "from_git", "newest"])
def test_the_tutorial_and_the_demo_run(environment, request):
    folder = request.getfixturevalue(environment)
    Reader(folder).follow(ROOT / "docs/tutorial.md")
    with running_demo(folder / "bin/sqlrec") as client:
        reply = client.post("/v1/models/home:recommend", json={"user": 7, "k": 5})
        assert len(reply.json()["items"]) == 5
        assert "<title>" in client.get("/").text


@pytest.mark.parametrize("environment", ["from_wheel", "newest"])
def test_a_network_trains_and_a_missing_extra_is_named(environment, request):
    program = request.getfixturevalue(environment) / "bin/sqlrec"

    def run(*arguments):
        return subprocess.run([program, *arguments], capture_output=True, text=True)

    done = run("-f", ROOT / "examples/quickstart.sql")
    assert done.returncode == 0, done.stderr

    for extra, arguments in {
        "postgres": ["-d", "postgresql://127.0.0.1:1/db", "-e", "SELECT 1"],
        "mysql": ["-d", "mysql://127.0.0.1:1/db", "-e", "SELECT 1"],
        "hive": ["-d", "hive://127.0.0.1:1/db", "-e", "SELECT 1"],
        "spark": ["-d", "spark://local", "-e", "SELECT 1"],
    }.items():
        said = run(*arguments).stderr
        assert f"pip install 'sqlrec[{extra}]'" in said and "Traceback" not in said


def test_the_base_install_is_at_most_15_percent_larger_than_the_first():
    first, today = (
        sum(file.stat().st_size for file in installed(requirement, name).glob("lib/**/*")) / 2**20
        for name, requirement in (("first", f"{REPOSITORY}@{FIRST_RELEASE}"), ("today", REPOSITORY))
    )
    print(f"\n{today:,.0f} MiB, {today / first:.3f} times the first release's")
    assert today <= 1.15 * first

"""`sqlrec demo --csv`."""

from pathlib import Path

from support import cli


def test_a_file_of_the_users_is_never_overwritten():
    Path("products.csv").write_text("mine")
    done = cli("demo", "--csv")
    assert done.returncode == 1 and "already has products.csv" in done.stderr
    assert {path.name: path.read_text() for path in Path().glob("*.csv")} == {
        "products.csv": "mine"
    }


def test_a_port_is_refused_since_nothing_is_served():
    assert "Leave out --host and --port" in cli("demo", "--csv", "--port", "9000").stderr

"""The REPL, through a real pseudo-terminal."""

import re
from pathlib import Path

import pytest

from support import CLICKS, QUICK, children_of, cli, is_running, wait_until
from terminal import CTRL_C, CTRL_D, CTRL_R, TAB, UP, Terminal

ENDLESS = "FROM clicks TO TRAIN DeepFM WITH train.epoch = 100000 LABEL clicked INTO endless;"


@pytest.fixture
def terminal(db):
    db.sql(CLICKS)
    terminal = Terminal(EDITOR="sed -i s/41/42/")
    yield terminal
    terminal.process.close(force=True)


def test_a_statement_runs_at_its_semicolon_and_not_at_one_in_quotes(terminal):
    terminal.type("SELECT 'a;\r")
    terminal.wait_for("->")
    terminal.type("b' AS text,\r6 * 7 AS answer\r; -- done\r")
    assert re.search(r"a; +│ +42", terminal.wait_for("└"))
    line = next(y for y, text in enumerate(terminal.screen.display) if "SELECT" in text)
    assert [terminal.screen.buffer[line][x].fg for x in (8, 16)] == ["blue", "green"]
    terminal.wait_for_prompt()
    terminal.type(CTRL_D)
    assert terminal.exit_code() == 0


def test_errors_and_interrupts_keep_the_session(terminal):
    terminal.run("CREATE TEMP TABLE kept AS SELECT 1234 AS n;")
    assert "Did you mean DeepFM?" in terminal.run(
        "FROM clicks TO TRAIN DeepMF LABEL clicked INTO m;"
    )
    assert "does not exist" in terminal.run("FROM nowhere;")

    for opening in ("", "CREATE TABLE t AS "):
        terminal.type(f"{opening}SELECT sum(hash(range)) FROM range(10000000000000);\r")
        terminal.wait_for_work()
        terminal.type(CTRL_C)
        assert terminal.wait_for_prompt().endswith("Interrupted.\nsqlrec>")

    terminal.type(ENDLESS + "\r")
    screen = terminal.wait_for("left")
    assert re.search(r"Training .* rows/s · loss 0\.\d+ · [\d:]+ left", screen)
    assert re.search(r"user_id +category", screen)
    (worker,) = children_of(terminal.process.pid)
    terminal.type(CTRL_C)
    terminal.wait_for_prompt()
    assert not is_running(worker)

    terminal.type("unfinished" + CTRL_C)
    terminal.wait_for_prompt()
    assert "1234" in terminal.run("FROM kept;")
    screen = terminal.run(
        f"FROM clicks TO TRAIN DeepFM WITH {QUICK}, validation.split = .1 LABEL clicked INTO m;"
    )
    assert "auc" in screen and "rows/s" not in screen
    assert "endless" not in terminal.run("SHOW MODELS;")
    assert not re.search("Traceback|tensorflow|oneDNN|WARNING", terminal.raw)

    (worker,) = children_of(terminal.process.pid)
    terminal.process.kill(9)
    wait_until(lambda: not is_running(worker))


def test_a_long_result_is_cut_and_escapes_are_shown_as_text(terminal):
    assert "The first 40 rows; there are more." in terminal.run("FROM range(10000000000000);")
    terminal.run("\\rows 3")
    assert "The first 3 rows" in terminal.run("FROM clicks;")
    assert "\\x1b[2J<script>" in terminal.run("SELECT chr(27) || '[2J<script>' AS cell;")


def test_commands(terminal):
    assert "\\timing" in terminal.run("\\?") and "\\timing" in terminal.run(".help")
    assert re.search(r"clicks +│ table", terminal.run("\\dt"))
    assert "clicks" in terminal.run(".tables")
    assert re.search(r"price +│ DOUBLE", terminal.run("\\d clicks"))
    assert "Did you mean clicks?" in terminal.run("\\d click")
    assert "model.hidden_units = [256, 128]" in terminal.run("\\h DeepFM")
    assert "Did you mean \\timing?" in terminal.run("\\timnig")

    terminal.run("\\set who 'O''Neil'"), terminal.run("\\x"), terminal.run("\\timing")
    screen = terminal.run("SELECT {{who}} AS name;")
    assert "name │ O'Neil" in screen and "Time: " in screen

    Path("script.sql").write_text("\\x off\nSELECT 20 + 21 AS a;\nSELECT 41 AS b")
    assert terminal.run("\\i script.sql").count("│ 41 │") == 2
    terminal.type("\\e\r")
    terminal.wait_for("SELECT 42 AS b")
    terminal.type(";\r")
    terminal.wait_for("│ 42 │")

    assert "not supported" in terminal.run("\\c alisa://somewhere")
    assert "other.duckdb" in terminal.run("\\c other.duckdb")
    assert "clicks" not in terminal.run("\\dt")


@pytest.mark.parametrize("word", ["\\q", ".quit", "exit", "exit;"])
def test_ways_to_leave(word):
    terminal = Terminal()
    terminal.type(word + "\r")
    assert terminal.exit_code() == 0


def test_tab_completes_and_describes(terminal):
    terminal.type("FROM cli" + TAB)
    terminal.wait_for("FROM clicks")
    terminal.type(" TO TRAIN DeepFM WITH model.hid")
    assert "model.hidden_units" in terminal.wait_for("The sizes of the hidden layers.")


def test_history_lasts_is_searchable_and_holds_no_secret(terminal):
    terminal.run("SELECT 777 AS lucky;")
    terminal.run("\\c alisa://ann:hunter2@localhost/db")
    terminal.run("\\set db_password hunter2")
    terminal.run("SELECT 2 AS last;")
    history = Path(".sqlrec/history")
    assert "hunter2" not in history.read_text() and history.stat().st_mode & 0o077 == 0

    later = Terminal()
    later.type(UP)
    later.wait_for("SELECT 2 AS last;")
    later.type(CTRL_C)
    later.wait_for_prompt()
    later.type(CTRL_R + "luck")
    later.wait_for("SELECT 777 AS lucky;")
    later.process.close(force=True)


def test_piped_input_has_no_prompt_or_colour_and_takes_commands():
    script = "\\set n 3\nSELECT {{n}} AS n, '\n\\q\n' AS text;\n\\dt\n\nSELEC 1;\nSELECT 99"
    done = cli("--format", "json", input=script)
    assert done.stdout == '[{"n": 3, "text": "\\n\\\\q\\n"}]\n[]\n'
    assert done.returncode == 1 and "line 7" in done.stderr and "\x1b" not in done.stderr


def test_it_asks_before_it_sets_a_table_aside(terminal, db):
    db.sql("FROM clicks TO TRAIN XGBClassifier WITH train.num_boost_round = 1 LABEL clicked INTO m")
    db.sql("CREATE TABLE users AS FROM range(1000)")
    for answer, outcome, rows in (("n", "Nothing was written", 1000), ("y", "To restore it", 1)):
        terminal.type("FROM clicks TO EVALUATE m INTO users;\r")
        terminal.wait_for(lambda: terminal.text.replace("\n", "").rstrip().endswith("[y/N]:"))
        terminal.type(f"{answer}\r")
        terminal.wait_for(outcome)
        terminal.wait_for_prompt()
        assert db.value("SELECT count(*) FROM users") == rows

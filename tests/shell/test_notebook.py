"""The magics, in a real kernel."""

import nbformat
import pytest
from nbclient import NotebookClient

from kernel import html_of, running_kernel
from support import CLICKS, ROOT, children_of, is_running


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with running_kernel(tmp_path_factory.mktemp("notebook")) as kernel:
        kernel.run(f"%%sqlrec\n{CLICKS}")
        yield kernel


def test_the_tour_runs():
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert "validation loss" in "".join(map(html_of, outputs))
    assert [output for output in outputs if output.get("name") == "stderr"] == []


def test_results_are_shown_or_assigned(kernel):
    first, second = kernel.run("%%sqlflow\nSELECT 11 AS a; SELECT 22 AS b")
    assert ">11</td>" in html_of(first) and ">22</td>" in html_of(second)
    assert kernel.run("%%sqlrec r <<\nFROM clicks") == []
    assert kernel.value("len(r.df())") == "2000"
    assert (
        kernel.value("r = %sqlrec SELECT {'k': '$HOME'} AS s\nr.rows()")
        == "[{'s': {'k': '$HOME'}}]"
    )
    (preview,) = kernel.run("%%sqlrec\nFROM range(10000000000000)")
    assert "there are more" in html_of(preview)


def test_frames_are_tables_and_names_are_variables(kernel):
    query = "%sqlrec SELECT sum(n) AS s FROM sales WHERE who = '{{who}}'"
    kernel.run("""sales, who = pd.DataFrame({"n": [1, 2], "who": "O'Neil"}), "O'Neil" """)
    assert kernel.value(f"r = {query}\nr.rows()") == "[{'s': 3}]"
    assert kernel.value(f"sales.n *= 10\nr = {query}\nr.rows()") == "[{'s': 30}]"
    assert "does not exist" in kernel.run(f"del sales\n{query}")[0]["evalue"]

    notice, result = kernel.run(
        "clicks = pd.DataFrame({'a': [1]})\n%sqlrec SELECT count(*) FROM clicks"
    )
    assert "the database&#x27;s table" in html_of(notice) and ">2000<" in html_of(result)
    kernel.run("del clicks")


def test_help(kernel):
    shown = "".join(each["text"] for each in kernel.run("%%sqlrec\n\\h Recommender"))
    assert "FOR takes: user, item, time" in shown and "train.seconds" in shown
    assert "command of the REPL" in kernel.run("%sqlrec \\dt")[0]["evalue"]


def test_cells_and_messages_stay_text(kernel):
    script = """SELECT '<script>x</script>' || chr(27) || '[2J' AS "<img src=x>" """
    (result,) = kernel.run(f"%%sqlrec\n{script}")
    assert "&lt;script&gt;x&lt;/script&gt;\\x1b[2J" in html_of(result)
    assert "<img" not in html_of(result) and "\x1b" not in result["data"]["text/plain"]


def test_an_error_is_short_and_stops_run_all(kernel):
    (error,) = kernel.run("%%sqlrec\nFROM clicks\nTO TRAIN DeepMF LABEL clicked INTO m")
    assert kernel.status == "error"
    (text,) = error["traceback"]
    assert "line 2, column 10" in text and "Did you mean DeepFM?" in text
    assert kernel.value("try:\n    %sqlrec SELEC\nexcept sqlrec.Error:\n    r = 5\nr") == "5"


def test_an_interrupt_stops_the_training_and_keeps_the_session(kernel):
    workers = []

    def interrupt(output):
        if "<polyline" in html_of(output) and not workers:
            workers.extend(children_of(kernel.manager.provisioner.pid))
            kernel.manager.interrupt_kernel()

    kernel.run("%sqlrec CREATE TEMP TABLE kept AS SELECT 1234")
    statement = "FROM clicks TO TRAIN DeepFM WITH train.epoch = 100000 LABEL clicked INTO m"
    progress, error = kernel.run(f"%%sqlrec\n{statement}", interrupt)
    assert any("<progress value" in html and "rows/s" in html for html in kernel.updates)
    assert "<progress" not in html_of(progress)
    assert error["traceback"] == ["Interrupted. The statement was stopped."]
    assert workers and not any(map(is_running, workers))
    assert ">1234<" in html_of(kernel.run("%sqlrec FROM kept")[0])
    assert kernel.value("import sys; 'tensorflow' in sys.modules") == "False"


def test_connecting(tmp_path):
    with running_kernel(tmp_path) as kernel:
        (said,) = kernel.run("%sqlrec shop.duckdb --models 'my models'")
        assert "shop.duckdb" in html_of(said) and "my models" in html_of(said)
        kernel.run("%sqlrec CREATE TABLE t AS SELECT 1")
        (error,) = kernel.run("url = 'alisa://ann:hunter2@localhost'\n%sqlrec {{url}}")
        assert "not supported" in error["evalue"] and "hunter2" not in str(error)
        assert html_of(kernel.run("%sqlrec FROM t")[0])
        assert (tmp_path / "shop.duckdb").exists()


def test_a_store_with_keys_in_its_url_is_refused_and_not_shown(kernel):
    (error,) = kernel.run("store = 's3://ann:hunter2@bucket/m'\n%sqlrec --models {{store}}")
    assert "hunter2" not in str(error) and "takes no keys" in error["evalue"]

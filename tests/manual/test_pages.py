"""Every example of the manual runs, and prints what its page shows."""

import shutil
import sys
from pathlib import Path

import pytest

from manual.outputs import is_same_output, missing_messages
from manual.pages import PAGES, examples_of
from manual.reader import QuickReader
from sqlrec.demo.csv_files import write_csv_files
from support import ROOT


@pytest.fixture(scope="module")
def sample_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    write_csv_files(folder)
    return folder


@pytest.mark.parametrize(
    "page", list(filter(examples_of, PAGES)), ids=lambda page: str(page.relative_to(ROOT))
)
def test_examples_print_what_is_shown(page, sample_files, warm_worker):
    reader = QuickReader(sys.prefix, warm_worker)
    if "$ sqlrec demo --csv" not in page.read_text():
        shutil.copytree(sample_files, Path.cwd(), dirs_exist_ok=True)
        for table in ("events", "products", "clicks"):
            assert not reader.run_sql(f"CREATE TABLE {table} AS FROM '{table}.csv'").has_failed
    reader.follow(page)


TABLE = """\
┌───────┬─────────┬───────┐
│ model │ seconds │   auc │
├───────┼─────────┼───────┤
│ ctr   │     1.5 │ 0.800 │
└───────┴─────────┴───────┘
"""
REPLY = '{"items":[{"item":"Tent","score":0.5}],"version":1}'


@pytest.mark.parametrize(
    ("shown", "old", "new", "is_same", "has_same_shape"),
    [
        (TABLE, "1.5", "99.0", True, True),
        (TABLE, "0.800", "0.805", True, True),
        (TABLE, "0.800", "0.700", False, True),
        (TABLE, "ctr", "rec", False, True),
        (TABLE, "auc", "mse", False, False),
        (TABLE, "└", "│ ctr │ 1.5 │ 0.8 │\n└", False, False),
        (REPLY, "Tent", "Torch", False, True),
        (REPLY, ":1", ":2", False, True),
        (REPLY, "score", "rank", False, False),
        (REPLY, '{"item":"Tent","score":0.5}', "", False, False),
    ],
)
def test_wrong_output_is_noticed(shown, old, new, is_same, has_same_shape):
    printed = shown.replace(old, new)
    assert is_same_output(shown, printed) == is_same
    assert is_same_output(shown, printed, varies=True) == has_same_shape


def test_a_message_that_was_not_printed_is_noticed():
    printed = "Validating on 1,200 events of 975 users.\nChose 120 trees."
    assert missing_messages("Validating on 7 events … users.\nChose ALS.", printed) == [
        "Chose ALS."
    ]

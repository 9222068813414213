"""Quotes that are escaped with backslashes, and backslashes that escape nothing."""

import csv
import io
import random

import pytest

TITLES = [
    'Monitor 27", black', 'Monitor 27"', '"Blue", he said', 'a "b" c', "C:\\data\\", "a, b",
    'x\\"y', '{"a": "b\\"c"}', 'two\nlines"', "plain", '",', '5" by 7"',
]  # fmt: skip


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('id,title,n\n1,"Monitor 27\\", black",3\n', [(1, 'Monitor 27", black', 3)]),
        ('1,"27\\", black"\n2,"32\\", white"\n', [(1, '27", black'), (2, '32", white')]),
        ('id;title\n1;"27\\"; black"\n2;\\N\n', [(1, '27"; black'), (2, None)]),
        ('id,title\n1,27\\"\n2,32\\"\n', [(1, '27"'), (2, '32"')]),
        ("id,title\n1,a\\,b\n2,c\n3,d\n", [(1, "a,b"), (2, "c"), (3, "d")]),
        ("id,path,n\n1,C:\\,2\n", [(1, "C:\\", 2)]),
        ('id\tdoc\n1\t{"a":"x\\"y"}\n', [(1, '{"a":"x\\"y"}')]),
    ],
    ids=lambda value: repr(value)[-30:] if isinstance(value, str) else "",
)
def test_escapes(files, content, rows):
    assert files.read(content) == rows


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("escape", [{}, {"escapechar": "\\", "doublequote": False}], ids=bool)
def test_what_pythons_csv_module_writes_comes_back(files, quoting, escape):
    chance = random.Random(0)
    for _ in range(8):
        titles = chance.sample(TITLES, 3)
        if not any('"' in title for title in titles):
            continue  # Nothing would show which way the file escapes.
        rows = [(n, title, 7) for n, title in enumerate(titles)]
        text = io.StringIO()
        csv.writer(text, quoting=quoting, **escape).writerows([("id", "title", "n"), *rows])
        assert files.read(text.getvalue()) == rows


def test_an_address_is_one_cell(files):
    address = "Flat 3, Elm House\nHigh St, Soho\nLondon, W1\nUK"
    assert files.read(f'id,address\n1,"{address}"\n') == [(1, address)]
    assert files.warnings == []

"""The layouts of this field, and what other programs write."""

import bz2
import gzip
import lzma
import re
import zipfile
from datetime import UTC, date, datetime
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sqlrec
from sqlrec.shell.cli import cli
from sqlrec_runtime.errors import Error

CRITEO = [
    ["0", "", "1", *[""] * 8, "68fd1e64"],
    *[["1", "5", "", *["05db9164"] * 8, "80e26c9b"]] * 3,
]
LAYOUTS = {
    "users.dat": ("1::F::1::48067\n2::M::56::02460\n", [(1, "F", 1, "48067"), (2, "M", 56, "02460")]),
    "movies.dat": (
        '1::Misérables, Les (1995)::Drama|War\n2::"Great" Cats, The (1998)::Musical|Kids\n'.encode("latin-1"),
        [(1, "Misérables, Les (1995)", "Drama|War"), (2, '"Great" Cats, The (1998)', "Musical|Kids")],
    ),
    "u.data": ("196\t242\t3\n186\t302\t3\n", [(196, 242, 3), (186, 302, 3)]),
    "ratings.csv": (
        "U99,000100077X,5.0,1355615000\nU7,0001000772,4.0,1355615001\nU8,0001000773,1.0,1355615002\n",
        [("U99", "000100077X", 5, 1355615000),
         ("U7", "0001000772", 4, 1355615001), ("U8", "0001000773", 1, 1355615002)],
    ),
    "pairs.csv": ("u1,i5,click\nu2,i7,buy\nu3,i5,click\n",
                  [("u1", "i5", "click"), ("u2", "i7", "buy"), ("u3", "i5", "click")]),
    "train.part-1": (
        "".join("\t".join(row) + "\n" for row in CRITEO),
        [(0, None, 1, *[None] * 8, "68fd1e64"), *[(1, 5, None, *["05db9164"] * 8, "80e26c9b")] * 3],
    ),
    "000000_0": ("1\x01a,b\x01\\N\n2\x01c,d\x01x\n", [(1, "a,b", None), (2, "c,d", "x")]),
    "x.test.gz": (gzip.compress(b"1 20 3.5\n2 30 4.0\n"), [(1, 20, 3.5), (2, 30, 4)]),
    "spark.csv": (
        'id,t,n\n1,"a \\"b\\", c",2\n2,"The \\"Blue\\" Door",3\n3,"C:\\\\",4\n',
        [(1, 'a "b", c', 2), (2, 'The "Blue" Door', 3), (3, "C:\\", 4)],
    ),
    "windows.csv": ('id,t\n1,"C:\\d\\"\n2,"a""b"\n', [(1, "C:\\d\\"), (2, 'a"b')]),
    "apostrophes.csv": ("id,t\n1,'a,b'\n2,'c'\n", [(1, "a,b"), (2, "c")]),
    "comments.csv": ("id,t\n1,a\n# note\n2,b\n", [(1, "a"), (2, "b")]),
    "margin.csv": (",id,t\n,1,a\n,2,b\n", [(1, "a"), (2, "b")]),
    "names.txt": ("name\nAnn Lee\nBo Wu\n", [("Ann Lee",), ("Bo Wu",)]),
    "000000000000": (
        '{"n": "12", "code": "007", "at": "2026-03-01 10:00:00 UTC", "x": 0.5}\n',
        [(12, "007", datetime(2026, 3, 1, 10, tzinfo=UTC), 0.5)],
    ),
    "days.jsonl": ('{"id": 1, "zip": "90210", "day": "01.03.2026"}\n', [(1, "90210", date(2026, 3, 1))]),
    "cases.jsonl": ('{"l": [1], "o": {"Key": 1, "key": 2}}\n', [([1], '{"Key":1,"key":2}')]),
    "a.csv.bz2": (bz2.compress(b"a,b\n1,x\n"), [(1, "x")]),
    "a.csv.xz": (lzma.compress(b"a,b\n1,x\n"), [(1, "x")]),
    "a.jsonl.zst": (pa.compress(b'{"a": 1}\n', "zstd", asbytes=True), [(1,)]),
}  # fmt: skip


def imported(name, *flags):
    cli.main(["import", name, "t", "--replace", "-d", "i.duckdb", *flags], standalone_mode=False)
    with sqlrec.connect("i.duckdb") as session:
        return [tuple(row.values()) for row in session.sql("FROM t").rows()]


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_query_and_import_read_it_with_no_flag(files, name):
    content, rows = LAYOUTS[name]
    assert files.read(content, name) == rows == imported(name)


def test_recboles_types_are_no_part_of_the_names(files):
    assert files.read("user_id:token\trating:float\n7\t3.5\n", "x.inter") == [(7, 3.5)]
    assert files.database.query_columns("FROM 'x.inter'") == ["user_id", "rating"]


@pytest.mark.parametrize("separator", ["\t", "::", "|", ","])
def test_a_stray_quote_swallows_no_rows_in_silence(files, separator):
    titles = [f"Song {n}" for n in range(30)]
    titles[5], titles[20] = '"Unfinished song', 'Night Mix 12"'
    lines = [separator.join([str(n), title, "3"]) for n, title in enumerate(titles)]
    content = "\n".join([separator.join("abc"), *lines])
    if separator == ",":
        with pytest.raises(Error, match=r"line 7.*takes in whole rows"):
            files.read(content, "f.txt")
    else:
        assert [title for _, title, _ in files.read(content, "f.txt")] == titles


@pytest.mark.parametrize("lines", ["+1 3:1 10:0.5\n-1 2:1e-1\n", "1 0:3:1 1:10:0.5\n-1 0:2:1\n"])
def test_libsvm_and_libffm_get_a_query_that_reads_them(files, lines):
    with pytest.raises(Error, match="libsvm or libffm") as caught:
        files.read(lines, "a.txt")
    rows = files.rows(re.search(r"SELECT .*false\)", str(caught.value))[0])
    assert [(label, text.split()) for label, text in rows] == [
        (float(line.split()[0]), line.split()[1:]) for line in lines.splitlines()
    ]


def test_a_separator_may_be_long():
    Path("f.txt").write_text('a<SEP>b\n1<SEP>"x<SEP>y"\n')
    assert imported("f.txt", "--separator", "<SEP>") == [(1, "x<SEP>y")]


def test_a_zip_must_hold_one_file(files):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("data/a.csv", "a,b\n1,x\n")
        archive.writestr("__MACOSX/._a.csv", "\0")
    assert files.rows("FROM 'a.zip'") == [(1, "x")]
    with zipfile.ZipFile("a.zip", "a") as archive:
        archive.writestr("b.csv", "c\n2\n")
    with pytest.raises(Error, match=r"data/a\.csv, b\.csv"):
        files.rows("FROM 'a.zip'")


@pytest.mark.parametrize("ending", [".csv", ".csv.gz", ".snappy.parquet"])
def test_a_folder_from_spark(files, ending):
    for day, number, values in (
        ("1", 0, []),
        ("1", 1, [7]),
        ("__HIVE_DEFAULT_PARTITION__", 2, [8]),
    ):
        (path := Path(f"out/day={day}/part-{number}{ending}")).parent.mkdir(
            parents=True, exist_ok=True
        )
        text = "".join(f"id,t\n{value},a\n" for value in values).encode()
        path.write_bytes(gzip.compress(text) if "gz" in ending else text)
        if "parquet" in ending:
            pq.write_table(
                pa.table(
                    {"id": pa.array(values, "int64"), "t": pa.array(["a"] * len(values), "str")}
                ),
                path,
            )
        path.with_name(f".{path.name}.crc").write_bytes(b"crc\0")
    Path("out/_SUCCESS").touch()
    assert files.rows("FROM 'out'") == [(7, "a", 1), (8, "a", None)] == imported("out/")


def test_a_sheet_may_start_anywhere(files):
    book = openpyxl.Workbook()
    for row in ([], [None] * 3 + ["id", "note"], [None] * 3 + [1, "two\nlines"]):
        book.active.append(row)
    book.save("f.xlsx")
    assert files.rows("SELECT *, id FROM 'f.xlsx'") == [(1, "two\nlines", 1)]


def test_a_first_row_whose_words_all_recur_is_data(files):
    rows = [("ann", "lamp"), ("bob", "rug"), ("ann", "rug"), ("cid", "lamp")]
    assert files.read("".join(f"{user},{item}\n" for user, item in rows)) == rows
    assert files.read("role,thing\nrole,rug\nann,lamp\n", "g.csv") == [("role", "rug"), rows[0]]

import pytest

from sqlrec import Error
from sqlrec.language import limits
from sqlrec.language import syntax as s
from sqlrec.language.syntax import Name, Number, Option, Path, Query
from sqlrec.verbs import (
    alter,
    drop,
    evaluate,
    explain,
    export,
    predict,
    promote,
    recommend,
    show,
    train,
)
from support import parse, underlined

Q = Query("SELECT 1")


def one(text):
    (statement,) = parse(text)
    return statement


def value_of(text):
    return one(f"SELECT 1 TO EVALUATE m WITH x = {text}").options[0].value


def test_train_with_every_clause():
    statement = one(
        """SELECT 1 to train DeepFM with a.b = [1, 2], c = x
        column EMBEDDING(CATEGORY(u), 8, min_count = 3), * for user COLUMN "C\\d+"
        label y, z using if exists old@3 into sqlflow_models.new"""
    )
    category = s.Call(Name("CATEGORY"), (Name("u"),))
    embedding = s.Call(
        Name("EMBEDDING"), (category, Number(8)), (Option(Name("min_count"), Number(3)),)
    )
    assert statement == train.Train(
        query=Q,
        model_type=Name("DeepFM"),
        into=Name("sqlflow_models.new"),
        options=(Option(Name("a.b"), s.List((Number(1), Number(2)))), Option(Name("c"), Name("x"))),
        columns=(
            s.ColumnClause((embedding, s.Star()), Name("user")),
            s.ColumnClause((Name("C\\d+", True),)),
        ),
        labels=(Name("y"), Name("z")),
        warm_start=Name("old@3"),
        if_exists=True,
    )


M = Name("m")
OPTION = (Option(Name("a"), Number(1)),)


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("SELECT 1 TO PREDICT p USING m", predict.Predict(query=Q, column="p", model=M)),
        (
            'SELECT 1 TO PREDICT s."a.b".`c d` WITH a = 1 USING m',
            predict.Predict(
                query=Q, into=Path(("s", "a.b")), column="c d", model=M, options=OPTION
            ),
        ),
        (
            "SELECT 1 TO EVALUATE m WITH a = 1 LABEL y INTO s.t",
            evaluate.Evaluate(
                query=Q, model=M, options=OPTION, label=Name("y"), into=Path(("s", "t"))
            ),
        ),
        (
            "SELECT 1 TO EXPLAIN m USING TreeExplainer INTO t",
            explain.Explain(query=Q, model=M, explainer=Name("TreeExplainer"), into=Path(("t",))),
        ),
        (
            "SELECT 1 TO RECOMMEND 10 FROM (SELECT (')'), 'a\\') EXCEPT (FROM s) USING m INTO t",
            recommend.Recommend(
                query=Q,
                k=10,
                model=M,
                into=Path(("t",)),
                items=Query("SELECT (')'), 'a\\'"),
                seen=Query("FROM s"),
            ),
        ),
        (
            "SELECT 1 TO PROMOTE m AS prod WITH a = 1",
            promote.Promote(query=Q, model=M, alias=Name("prod"), options=OPTION),
        ),
        ("show models", show.ShowModels()),
        ("SHOW VERSIONS m", show.ShowVersions(model=M)),
        ("SHOW TRAIN 'oss://b/m@3'", show.ShowTrain(model=Name("oss://b/m@3", True))),
        ("SHOW FEATURES m", show.ShowFeatures(model=M)),
        (
            "SHOW EMBEDDINGS m COLUMN u INTO t",
            show.ShowEmbeddings(model=M, column=Name("u"), into=Path(("t",))),
        ),
        ("ALTER MODEL m SET ALIAS prod", alter.AlterModel(model=M, alias=Name("prod"))),
        ("ALTER MODEL m DROP ALIAS prod", alter.AlterModel(model=M, alias=Name("prod"), drop=True)),
        ("DROP MODEL IF EXISTS m CASCADE", drop.DropModel(model=M, if_exists=True, cascade=True)),
        ("DROP MODEL if", drop.DropModel(model=Name("if"))),
        (
            "EXPORT MODEL m TO 'out' WITH a = 1",
            export.ExportModel(model=M, folder=Name("out", True), options=OPTION),
        ),
    ],
)
def test_statements(text, tree):
    assert one(text) == tree


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-1", Number(-1)),
        (".5", Number(0.5)),
        ("1e-3", Number(0.001)),
        ("1E+2", Number(100.0)),
        ("binary:logistic", Name("binary:logistic")),
        ("2026-01-31", Name("2026-01-31")),
        ("/tmp/a-b/ndcg@10", Name("/tmp/a-b/ndcg@10")),
        ("word-- comment", Name("word")),
        ("word/* comment */", Name("word")),
        ("'O''Neil'", Name("O'Neil", True)),
        (r'"x\"y\\z\d"', Name('x"y\\z\\d', True)),
        ("\"it''s\n;two\"", Name("it''s\n;two", True)),
        ("[[], [a]]", s.List((s.List(()), s.List((Name("a"),))))),
    ],
)
def test_values(text, value):
    assert value_of(text) == value


def test_keywords_are_not_reserved():
    statement = one('SELECT 1 TO TRAIN m COLUMN train, "order", 点击, column LABEL label INTO into')
    assert [name.text for name in statement.columns[0].columns] == [
        "train",
        "order",
        "点击",
        "column",
    ]
    assert (statement.labels, statement.into) == ((Name("label"),), Name("into"))


@pytest.mark.parametrize(
    ("text", "at", "says"),
    [
        ("SELECT 1 TO TRIAN m INTO x", "TRIAN", "Did you mean TRAIN?"),
        ("SELECT 1 TO TRAIN m COLUM a INTO x", "COLUM", "Did you mean COLUMN?"),
        ("SELECT 1 TO TRAIN m LABLE a INTO x", "LABLE", "Did you mean LABEL?"),
        ("SELECT 1 TO TRAIN m WITH a = 1 b = 2 INTO x", "b", "comma missing"),
        ("SELECT 1 TO TRAIN m LABEL INTO x", "x", "INTO was read as a name"),
        ("SELECT 1 TO TRAIN m COLUMN f(a INTO x", "INTO", "')'"),
        ("SELECT 1 TO TRAIN m COLUMN f(k = 1, a) INTO x", "a", "arguments last"),
        ("SELECT 1 TO TRAIN m WITH a = 'x INTO y", "'x INTO y", "never closed"),
        ("SELECT 1 TO TRAIN m WITH a = \u201cx\u201d", "\u201c", "typographic"),
        ("SELECT 1 TO PREDICT a..b USING m", "a..b", "Expected a column"),
        ("SELECT 1 TO RECOMMEND 0 FROM (x) USING m", "0", "number of items"),
        ("SELECT 1 TO RECOMMEND 3 FROM (SELECT (1) USING m", "(", "never closed"),
        ("SELECT 1 TO MAXIMISE SUM(x) CONSTRAINT x <= 1", "MAXIMISE", "Did you mean MAXIMIZE?"),
        ("SELECT 1 TO TRAIN m WITH a = b > 1 INTO x", ">", "hold it in quotes"),
        ("SELECT 1 TO RUN local CMD 'p', --flag\nINTO t", "INTO", "in quotes"),
        ("SELECT 1 TO RUN CMD 'p'", "CMD", "an image"),
        ("SELECT 1 TO RUN 'p.py'", "'p.py'", "TO RUN local CMD"),
        ("SELECT 1 TO PREDICT using m", "using", "Name the column"),
        ("SELECT 1 TO PREDICT p USING m INTO t", "INTO", "scored.p"),
        ("SELECT 1 TO RECOMMEND 3 FROM films USING m", "films", "a query in brackets"),
        ("TO TRAIN m INTO x", "TO", "Expected a query"),
        ("SELECT 1, 'open", "'", "never closed"),
        ("SHOW MODELS now", "now", "the end of the statement"),
    ],
)
def test_errors_point_at_the_fault(text, at, says):
    with pytest.raises(Error) as caught:
        parse(text)
    assert says in str(caught.value)
    assert underlined(caught.value) == at


def test_an_error_counts_lines_and_columns_from_the_start_of_the_script():
    with pytest.raises(Error, match="line 3, column 21") as caught:
        parse("SELECT 1;\r\n-- two\r\nSELECT 2; FROM t TO PREDCT p USING m")
    assert (caught.value.line, caught.value.column) == (3, 21)


def test_the_caret_allows_for_wide_characters():
    with pytest.raises(Error) as caught:
        parse("SELECT 点击 TO TRIAN m")
    assert str(caught.value).splitlines()[-1] == "  " + " " * 15 + "^^^^^"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (" " * (limits.MAX_SCRIPT_CHARACTERS + 1), "longer than the limit"),
        ("FROM t TO TRAIN m WITH a = " + "[" * 100_000, "nested at most"),
        ("FROM t TO TRAIN m COLUMN " + "f(" * 100_000, "nested at most"),
        ("FROM t TO TRAIN m COLUMN " + "a, " * limits.MAX_COLUMNS + "a INTO m", "at most 10,000"),
        ("FROM t TO TRAIN m WITH a = " + "9" * 5000, "at most 100 characters"),
        ("SELECT '\0'", "not text"),
    ],
    ids=["size", "lists", "calls", "columns", "digits", "nul"],
)
def test_limits(text, says):
    with pytest.raises(Error, match=says) as caught:
        parse(text)
    assert len(str(caught.value)) < 500

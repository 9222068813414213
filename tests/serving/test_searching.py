"""Which column is an item's title, and which items a typed text finds first."""

import numpy as np
import pyarrow as pa
import pytest

from sqlrec_runtime.serving.searching import best_matches, title_column

TITLES = [
    *(f"Cupboard no. {number}" for number in range(9000)),
    "Upgrade (2018)",
    "Growing Up Smith (2015)",
    "Up (2009)",
    "Matrix Reloaded, The (2003)",
    "Matrix, The (1999)",
    "Amélie (2001)",
    "C++ [2nd ed.]",
    "Spider-Man (2002)",
    "WALL·E (2008)",
    None,
]
FILMS = pa.table({"id": range(len(TITLES)), "title": TITLES, "genre": ["Drama"] * len(TITLES)})


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("Up", ["Up (2009)", "Growing Up Smith (2015)", "Upgrade (2018)", "Cupboard no. 0"]),
        (" the  MATRIX ", ["Matrix, The (1999)", "Matrix Reloaded, The (2003)"]),
        ("matrix drama 2003", ["Matrix Reloaded, The (2003)"]),
        ("amelie", ["Amélie (2001)"]),
        ("[", ["C++ [2nd ed.]"]),
        ("spiderman", ["Spider-Man (2002)"]),
        ("wall-e", ["WALL·E (2008)"]),
        ("9002", ["Up (2009)"]),
        ("matrix cupboard", []),
        ("", TITLES[:4]),
    ],
)
def test_the_best_matches_come_first(text, first):
    assert [TITLES[row] for row in best_matches(FILMS, ["id"], "title", text, 4)] == first


def test_the_popular_lead_among_titles_that_match_as_well():
    popularity = np.zeros(len(TITLES))
    popularity[[8000, TITLES.index("Matrix Reloaded, The (2003)")]] = 1
    firsts = [
        best_matches(FILMS, ["id"], "title", text, 1, popularity)[0]
        for text in ("cupboard", "the matrix")
    ]
    assert [TITLES[row] for row in firsts] == ["Cupboard no. 8000", "Matrix, The (1999)"]


@pytest.mark.parametrize(
    ("columns", "title"),
    [
        (["brand_name", "title"], "title"),
        (["brand_name", "description", "Product_Name"], "Product_Name"),
        (["brand_name", "image_name", "description"], "description"),
        (["brand_name", "code"], None),
    ],
)
def test_an_item_is_called_by_its_title(columns, title):
    spellings = {"brand_name": "Brand {1}", "image_name": "https://x/{0}.png", "code": "A{0}"}
    items = {
        name: [spellings.get(name, "Thing {0}").format(n, n % 3) for n in range(50)]
        for name in columns
    }
    assert title_column(pa.table({"id": list(map(str, range(50))), **items}), ["id"]) == title

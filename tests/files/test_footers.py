"""A last row is left out only if it is no data."""

import pytest

from sqlrec_runtime.errors import Error

PRODUCTS = "product,sold,price\nTea,2,1.5\nJam,5,2.5\n"
MANY = "product,sold,buyers\n" + "".join(f"p{n},2,2\n" for n in range(12))


@pytest.mark.parametrize(
    "content",
    [
        PRODUCTS + "Total,3,1",
        PRODUCTS + "Total,7,9",  # One figure is the sum by chance.
        PRODUCTS + "Sum,3,",
        PRODUCTS + "Total,3,2.0",  # A mean without a sum
        "product,sold,returned\nTea,2,0\nJam,5,0\nTotal,3,0",
        "product,sold,price\n1,2,1.5\n2,5,2.5\nTotal,3,1",
        "product,sold,price\nTotal,3,1",
        "product,sold,returned\nTea,1,0\nJam,5,1\nTotal,3,1",
        "brand,clicked\nShell,0\nBP,1\nEsso,0\nTotal,1",
        "brand,price\nShell,1.5\nTotal,1.7\nBP,1.9\nTotal,1.7",  # Other rows have the name.
        "brand,price\nShell,1.5\nBP,1.9\nTotal,2.1",
    ],
    ids=repr,
)
def test_a_product_named_total_is_kept(files, content):
    assert len(files.read(content)) == content.count("\n")
    assert "does not sum up" in files.warnings[0]


@pytest.mark.parametrize(
    ("content", "count"),
    [
        (PRODUCTS + "Total,7,4", 2),
        (PRODUCTS + "Total,7,", 2),
        (PRODUCTS + "Grand total,7,2.21", 2),  # A weighted mean beside the sum
        (PRODUCTS + "Subtotal,7,4\nTotal,7,4\nMade by Ann", 2),
        (PRODUCTS + "Total,3,1\nTotal,10,5", 3),
        ("product;sold\nTea;1.000,25\nJam;2,50\nSumme;1.002,75", 2),
        ("product,sold\nTea,$1.25\nJam,$2.50\nTotal,$3.75", 2),
        ("product,share\nTea,0.33\nJam,0.33\nOil,0.33\nTotal,1.00", 3),
        ("product,sold,price,users\nA,10,2.5,7\nB,20,3.5,8\nC,5,1.5,3\nTotal,35,2.9,12", 3),
        ("product,sold,users\nA,10,7\nB,20,8\nTotal,30,12", 2),
        ("product,sold,growth\nA,10,7\nB,20,8\nC,5,3\nTotal,35,-4", 3),
        ("product,sold,income\nA,10,100\nB,20,200\nC,5,50\nTotal,36,351", 3),  # Rounded terms
        ("region,ctr,price\nA,0.1,2.5\nB,0.2,3.5\nC,0.3,1.5\nTotal,0.18,2.9", 3),  # Only means
        ("region;ctr\nA;10%\nB;20%\nC;30%\nGesamt;18%", 3),
        ("product,sold\nTea,0\nJam,5\nTotal,5", 2),
        (MANY + "Total,24,17", 12),  # Buyers are counted once.
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_sum_is_left_out(files, content, count):
    assert len(files.read(content)) == count
    assert "left out the footer" in files.warnings[0]


def test_subtotals_among_the_data_are_refused(files):
    with pytest.raises(Error, match="subtotals"):
        files.read("product,sold\nTea,2\nJam,5\nSubtotal,7\nOil,1\nSubtotal,1\nTotal,8")


def test_a_row_that_was_cut_off_is_no_note(files):
    with pytest.raises(Error, match=r"line 4.*has 1 cell"):
        files.read("user,item,rating\nu1,a,5\nu2,b,4\nu3")

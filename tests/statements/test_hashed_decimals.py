"""A hashed decimal finds one bucket, whether it comes as a number or as text with its zeros."""

import pytest

TABLE = (
    "SELECT (10 + n % 6 / 10)::DECIMAL(9, 2) AS part_id, 1 AS shop, n % 2 AS y FROM range(120) t(n)"
)
SOURCES = ["parts", "'parts.csv'"]


@pytest.mark.parametrize(
    "columns", ["CATEGORY_HASH(part_id, 1000), shop", "CROSS([part_id, shop], 1000)"]
)
def test_a_table_and_its_csv_score_alike(db, columns):
    db.sql(f"CREATE TABLE parts AS {TABLE}; COPY parts TO 'parts.csv'")
    for trained_on in SOURCES:
        db.sql(f"FROM {trained_on} TO TRAIN xgboost.gbtree COLUMN {columns} LABEL y INTO m")
        for source in SOURCES:
            assert db.row(f"FROM {source} TO EVALUATE m")["auc"] == 1
        spellings = [db.load().predict([{"part_id": id, "shop": 1}])[0] for id in ("10.30", 10.3)]
        assert spellings[0] == spellings[1] > 0.5

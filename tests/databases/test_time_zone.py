"""A forecast takes its days from the session's time zone."""

from datetime import date

import pytest


def test_days_start_at_the_midnight_of_a_postgres_session(open_db):
    db = open_db("postgres")
    db.sql("SET TimeZone = 'Europe/Berlin'")
    shown = db.rows("""SELECT (DATE '2026-01-01' + n)::TIMESTAMPTZ AS t, n + sin(n * n) / 9 AS v
        FROM generate_series(0, 30) n TO TRAIN ARIMAWithSTLDecomposition LABEL v INTO m""")
    assert shown[0]["time"] == date(2026, 2, 1)
    assert db.scores("SELECT DATE '2026-02-03' AS t") == pytest.approx([33], abs=0.4)

"""Each shortcut gives what the plain way does."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from parts import fit, fitted_encoder
from sqlrec_runtime.embedding import lookup
from sqlrec_runtime.features.encoded import Encoded
from sqlrec_runtime.features.encoder import Tally
from sqlrec_runtime.features.numbers import read_matrix
from sqlrec_runtime.frames import arrays_of
from sqlrec_runtime.spec.columns import Bins, Category, Embedding, Label, Number

RANDOM = np.random.default_rng(0)


def test_numbers_scaled_and_binned_together_equal_the_formula_for_each():
    values = RANDOM.standard_cauchy(500) ** 3
    columns = {
        "double": pa.array(values, mask=values < -9),
        "float": pa.array(values.astype("f")),
        "integer": pa.array(values.astype(int), mask=values > 9),
        "text": pa.array(map(str, values)),
        "decimal": pa.array([Decimal(f"{each:.2f}") for each in values]),
    }
    features = [each for name in columns for each in (Number(name), Embedding(Bins(name, 9), 2))]
    encoder = fitted_encoder(columns, features)
    batch, expected = encoder.encode(columns, Tally()), []
    for place, (name, scaler) in enumerate(zip(columns, encoder.scalers, strict=True)):
        x, field = read_matrix(Number(name), columns[name])[:, 0], encoder.fields[place]
        scaled = np.clip(3 * np.arcsinh((x - scaler.center) / scaler.spread / 3), -12, 12)
        expected += [np.nan_to_num(scaled), np.isnan(x)][: scaler.width]
        bins = np.where(np.isnan(x), 0, np.digitize(x, field.indexer.boundaries) + 1)
        np.testing.assert_array_equal(batch.tables[0].single[:, place], field.rows[bins])
    np.testing.assert_allclose(batch.numbers, np.column_stack(expected), atol=2e-6)


@pytest.mark.parametrize("kind", [pa.int64(), pa.float64(), pa.string(), pa.large_string()])
def test_a_small_batchs_dict_finds_the_same_ids(kind):
    known = pa.array(["", *map(str, range(1, 10**10, 10**8))] * 2)
    vocabulary = fitted_encoder({"u": known}, [Embedding(Category("u"), 2)]).fields[0].indexer
    asked = (
        pa.array([1, None, 2, 10**8 + 1, 9 * 10**9 + 1])
        .cast(kind if kind != pa.large_string() else pa.string())
        .cast(kind)
    )
    expected = vocabulary.index(asked)
    vocabulary.prepare_for_small_batches()
    assert list(vocabulary.index(asked)) == list(expected) and list(expected[1:3]) == [0, 1]


def test_every_way_to_look_rows_up_gives_the_same_scores(monkeypatch):
    columns = {
        "u": pa.array(RANDOM.integers(300, size=900)),
        "y": pa.array(RANDOM.integers(2, size=900)),
    }
    model = fit(
        columns, [Embedding(Category("u"), 4)], Label("y", "binary", [0, 1]), {"train.epoch": 1}
    ).model
    data = Encoded.of(model.encoder.encode(columns, Tally()))
    whole_table, as_they_come = model.outputs(data), model.outputs(data, batch_size=100)
    monkeypatch.setattr(lookup, "_FEW_IDS", 0)
    np.testing.assert_allclose(
        [whole_table, as_they_come], [model.outputs(data, batch_size=100)] * 2, atol=1e-6
    )


def test_pandas_columns_convert_as_arrow_would():
    frame = pd.DataFrame(
        {
            "text": pd.array(["a", None], "str"),
            "id": pd.array([2**62 + 1, None], "Int64"),
            "float": [0.5, np.nan],
            "object": pd.Series([[1], None]),
            "category": pd.Categorical(["b", None]),
            "time": pd.to_datetime(["2026-01-01T00:00Z", None]),
        }
    )
    for name, array in zip(frame, arrays_of(frame, list(frame)), strict=True):
        assert array.to_pylist() == pa.array(frame[name], from_pandas=True).to_pylist()

"""The same values give the same model in any container, dtype and length."""

from datetime import UTC, date, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import probkit as pk
from probkit._input.table import Table

ZONE = ZoneInfo("America/New_York")
# 00:30, the two 01:30s of the end of daylight saving, and 02:30.
TIMES = [datetime(2021, 11, 7, hour, 30, tzinfo=UTC) for hour in (4, 5, 6, 7)]
TYPED_VALUES = [
    (pa.string(), ["", "a", "b", "é", "10", "9"]),
    (pa.large_string(), ["x", "y"]),
    (pa.int8(), [-3, 0, 9, 10]),
    (pa.int64(), [-(2**53) - 1, 7, 2**53, 2**53 + 1]),
    (pa.uint64(), [0, 2**64 - 2, 2**64 - 1]),
    (pa.float32(), [0.5, 1.0, 4.5]),
    (pa.float64(), [-1.0, 2.0, 2.25]),
    (pa.bool_(), [False, True]),
    (pa.date32(), [date(2020, 1, 1), date(1969, 1, 1)]),
    (pa.duration("us"), [timedelta(0), timedelta(days=1)]),
    (pa.timestamp("us", ZONE.key), TIMES),
    (pa.timestamp("ns", ZONE.key), TIMES),
]
NULLABLE_DTYPES = {
    pa.int8(): pd.Int8Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
    pa.float64(): pd.Float64Dtype(),
    pa.bool_(): pd.BooleanDtype(),
}


def convert_to_pandas(array):
    return array.to_pandas(types_mapper=NULLABLE_DTYPES.get)


def encode_chunks(array):
    """Two chunks with different dictionaries, which contain the nulls."""
    return pa.chunked_array([chunk.dictionary_encode("encode") for chunk in (array[:1], array[1:])])


CONTAINERS = {
    "list": lambda array: array.to_pylist(),
    "list with NaN": lambda array: [np.nan if value is None else value for value in array.to_pylist()],
    "dict": lambda array: {"x": array},
    "xarray": lambda array: xr.DataArray(np.array([*array.to_pylist(), None])[:-1]),
    "Arrow Array": lambda array: array,
    "Arrow ChunkedArray": lambda array: pa.chunked_array([array[:1], array[1:]]),
    "Arrow dictionary": lambda array: array.dictionary_encode(),
    "Arrow dictionaries with nulls": lambda array: pa.table({"x": encode_chunks(array)}),
    "Arrow Table": lambda array: pa.table({"x": array}),
    "Arrow RecordBatch": lambda array: pa.record_batch({"x": array}),
    "polars Series": pl.Series,
    "polars DataFrame": lambda array: pl.DataFrame({"x": array}),
    "pandas Series": convert_to_pandas,
    "pandas array": lambda array: convert_to_pandas(array).array,
    "pandas DataFrame": lambda array: convert_to_pandas(array).to_frame("x"),
    "pandas objects": lambda array: pd.Series(array.to_pylist(), dtype=object),
    "pandas ArrowDtype": lambda array: array.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas Arrow dictionary": lambda array: array.dictionary_encode().to_pandas(types_mapper=pd.ArrowDtype),
}


@st.composite
def generate_typed_columns(draw):
    dtype, pool = draw(st.sampled_from(TYPED_VALUES))
    return dtype, [draw(st.sampled_from(pool)), *draw(st.lists(st.sampled_from([*pool, None]), max_size=6))]


def add_complete_examples(test):
    for dtype, pool in TYPED_VALUES:
        for row_count in (1, 1000):
            test = example((dtype, [*pool, None, pool[0]]), row_count)(test)
    return test


@given(generate_typed_columns(), st.sampled_from([1, 70, 1000]))
@add_complete_examples
def test_same_values_give_same_model(column, min_row_count):
    dtype, values = column
    array = pa.array(values * -(-min_row_count // len(values)), dtype)
    present = [value for value in values if value is not None]
    expected_symbols = sorted(set(present))
    expected_probs = {symbol: present.count(symbol) / len(present) for symbol in expected_symbols}
    expected_scores = np.log([expected_probs.get(value, 1) for value in values])
    for name, convert in CONTAINERS.items():
        model = pk.Mixture(pk.Categorical(), 1, n_init=1).fit(convert(array))
        assert list(model.components_.symbols) == expected_symbols, name
        assert_allclose(model.components_.probs[0], list(expected_probs.values()), err_msg=name)
        scores = model.score_samples(array[: len(values)].to_pylist())
        assert_allclose(scores, expected_scores, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("row_count", [3, 1000])
@pytest.mark.parametrize("dtype", [pa.string(), pa.null(), pa.int64(), pa.timestamp("us")], ids=str)
@pytest.mark.parametrize("name", CONTAINERS)
def test_all_null_column_is_missing(name, dtype, row_count):
    model = pk.Mixture(pk.Categorical([[0.3, 0.7]], symbols=["a", "b"]), weights=[1])
    assert_array_equal(model.score_samples(CONTAINERS[name](pa.nulls(row_count, dtype))), np.zeros(row_count))


@pytest.mark.parametrize(
    "X",
    [
        pl.Series(["y", None, "x", "y"], dtype=pl.Categorical),
        pa.array(["y", None, "x", "y"], pa.string_view()),
        pa.DictionaryArray.from_arrays([0, 1, 2, 3], ["y", None, "x", "y", "unused"]),
        pl.DataFrame({"x": ["y", None, "x", "y"]})
        .cast(pl.Categorical)
        .to_arrow(compat_level=pl.CompatLevel.newest()),
        np.ma.masked_equal([2**53 + 1, 0, 2**53, 2**53 + 1], 0),
        np.array(["y", None, "x", "y"] * 20, np.dtypes.StringDType(na_object=None)),
    ],
)
def test_library_specific_layouts(X):
    assert_allclose(pk.Mixture(pk.Categorical(), 1).fit(X).components_.probs, [[1 / 3, 2 / 3]])


@pytest.mark.parametrize("name", CONTAINERS)
def test_numbers_give_same_gaussian(name):
    model = pk.Mixture(pk.Gaussian(), 1).fit(CONTAINERS[name](pa.array([1, None, 2, 6] * 300)))
    assert_allclose(model.components_.means, [[3]])


def test_record_batch_is_matched_by_column_name():
    columns = {"a": [0.0, 1, 10, 11], "b": [5.0, 7, 1, 2]}
    model = pk.KMeans(2, random_state=0).fit(pa.record_batch(columns))
    reordered = pa.record_batch({"b": columns["b"], "a": columns["a"]})
    assert_array_equal(model.transform(reordered), model.transform(columns))


@pytest.mark.parametrize("model", [pk.KMeans(2), pk.Mixture(pk.Gaussian(), 2), pk.HMM(pk.Gaussian(), 2)])
def test_xarray_is_read_as_array(model):
    X = np.random.default_rng(0).normal(size=(40, 2)) + np.repeat([[0], [9]], 20, axis=0)
    expected = model.set_params(random_state=0).fit(X).predict(X)
    assert_array_equal(model.fit(xr.DataArray(X)).predict(xr.DataArray(X)), expected)


@pytest.mark.parametrize("container", [pa.table, pa.record_batch])
def test_impute_keeps_arrow_dictionary(container):
    column = pa.DictionaryArray.from_arrays(pa.array([1, None, 1, 0], pa.int8()), ["z", "a"], ordered=True)
    X = container({"x": column})
    imputed = pk.Mixture(pk.Categorical(), 1).fit(X).impute(X)
    assert imputed["x"].to_pylist() == ["a", "a", "a", "z"]
    assert imputed.schema == X.schema


@pytest.mark.parametrize("repeat_count", [1, 300])
@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame,
        lambda columns: pl.DataFrame(columns).cast(pl.Categorical),
        pa.table,
        *(partial(pd.DataFrame, dtype=dtype) for dtype in ("str", "string", "string[python]", object)),
    ],
)
def test_strings_decode_to_the_input_at_any_length(convert, repeat_count):
    values = [None, "", "nan", "a\0b", "a\0c", "é", ""] * repeat_count
    table = Table.from_input(convert({"x": values, "y": values[::-1]}))
    assert [table.get_column(index).tolist() for index in (0, 1)] == [values, values[::-1]]


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])
@pytest.mark.parametrize("low", [1, 2**60, 2**100])
def test_128_bit_integers_are_exact(low, dtype, as_frame):
    X = pl.Series("x", [low + 1, None, low, low + 1], dtype)
    X = X.to_frame() if as_frame else X
    model = pk.Mixture(pk.Categorical(), 1).fit(X)
    assert model.components_.symbols == (low, low + 1)
    imputed = pl.DataFrame(model.impute(X))["x"]
    assert (imputed.dtype, imputed.to_list()) == (dtype, [low + 1, low + 1, low, low + 1])
    assert_allclose(Table.from_input(X).to_numeric_array(allow_missing=True)[1:3, 0], [np.nan, float(low)])

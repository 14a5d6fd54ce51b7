import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from probkit._input import symbols
from probkit._input.sequences import compute_sequence_bounds
from probkit._input.table import Table, take_rows

WORDS = ["b", None, "a", "b"]


@pytest.mark.parametrize("repeat_count", [1, 500])
@pytest.mark.parametrize(
    "container",
    [
        list,
        lambda words: [np.nan if word is None else word for word in words],
        lambda words: np.ma.masked_equal([word or "?" for word in words], "?"),
        lambda words: pd.Series(words, dtype=object),
        lambda words: pd.Series(words, dtype="string"),
        lambda words: pd.DataFrame({"x": pd.Categorical(words, categories=["z", "b", "a"])}),
        pl.Series,
        lambda words: pl.DataFrame({"x": words}, schema={"x": pl.Categorical}),
        lambda words: pl.Series(words, dtype=pl.Enum(["z", "b", "a"])),
        lambda words: {"x": words},
    ],
)
def test_symbols_are_the_same_in_any_container(container, repeat_count):
    table = Table.from_input(container(WORDS * repeat_count))
    assert symbols.find_distinct_values(table.get_encoded_column(0)) == {"a", "b"}
    assert symbols.find_distinct_values(table[:2].get_encoded_column(0)) == {"b"}
    assert (
        symbols.encode_categories(
            table.get_encoded_column(0), ("a", "b"), "symbol", table.format_location
        ).tolist()
        == [1, -1, 0, 1] * repeat_count
    )
    with pytest.raises(ValueError, match=r"unknown symbol 'a' at row 2.* valid values are 'b'"):
        symbols.encode_categories(
            table[1:].get_encoded_column(0), ("b",), "symbol", table[1:].format_location
        )


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float32, str, object])
@pytest.mark.parametrize("repeat_count", [1, 300])
def test_encoding_inverts_decoding(dtype, repeat_count):
    column = np.tile([127, 0, 5, 0], repeat_count).astype(dtype)
    names = symbols.sort_categories(symbols.find_distinct_values(column))
    assert_array_equal(
        symbols.convert_names_to_array(names)[symbols.encode_categories(column, names, "symbol", str)], column
    )


@pytest.mark.parametrize(
    "X",
    [
        [[1, None], [3, 4]],
        np.ma.masked_equal([[1, 2], [3, 4]], 2),
        pd.DataFrame({"a": [1, 3], "b": pd.array([None, 4], "Int64")}),
        pl.DataFrame({"a": [1, 3], "b": [None, 4]}),
        np.asfortranarray([[1, np.nan], [3, 4]], np.float16),
    ],
)
def test_missing_numbers_become_nan(X):
    assert_array_equal(Table.from_input(X).to_numeric_array(allow_missing=True), [[1, np.nan], [3, 4]])
    with pytest.raises(ValueError, match=r"at row 0, column (1|'b') of X"):
        Table.from_input(X).to_numeric_array()


def test_duplicate_sparse_entries_are_summed_and_input_is_unmodified():
    X = sparse.csr_array(([1.0, 2, 3], [1, 0, 1], [0, 3]), shape=(1, 2))
    assert Table.from_input(X).values.data.tolist() == [2, 4]
    assert X.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([], "no rows"),
        ([[1, 2], [3]], "ragged.*lengths="),
        (np.zeros((2, 2, 2)), "1-D or 2-D"),
        (
            pd.DataFrame({"a": [1, 2], "when": pd.to_datetime(["2020-01-01"] * 2)}),
            "column 'when' of X is not a number",
        ),
        (
            pd.DataFrame({"a": [1] * 2000, "name": ["x"] * 2000}),
            "'x' at row 0, column 'name' of X is not a number",
        ),
        ([[1j]], "Complex"),
    ],
)
def test_non_numeric_or_malformed_input_is_rejected(X, message):
    with pytest.raises(ValueError, match=message):
        Table.from_input(X).to_numeric_array()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"lengths": [2, 1]}, "add up to 3, but X has 4 rows"),
        ({"lengths": [4, 0]}, r"lengths\[1\] is 0"),
        ({"groups": list("abab")}, "'a' starts at row 0 and again at row 2"),
        ({"groups": pd.array(["a", "a", None, "b"], "string")}, r"groups\[2\] is missing"),
        ({"groups": [1, 1, np.nan, 2]}, r"groups\[2\] is missing"),
    ],
)
def test_sequences_that_do_not_partition_the_rows_are_rejected(keywords, message):
    with pytest.raises(ValueError, match=message):
        compute_sequence_bounds(4, **keywords)


def test_dict_of_scalars_is_rejected():
    with pytest.raises(ValueError, match=r"X.'B'. must be a column"):
        Table.from_input({"B": 1})


@pytest.mark.parametrize("rows", [slice(0, 3), slice(4, 6), slice(7, 30), slice(None)])
def test_csr_slice_matches_scipy_and_shares_memory(rows):
    X = sparse.random_array((20, 9), density=0.5, format="csr", rng=0)
    dense = X.toarray()
    view = take_rows(X, rows)
    assert np.shares_memory(view.data, X.data)
    assert np.shares_memory(view.indices, X.indices)
    assert_array_equal(view.toarray(), dense[rows])
    assert_array_equal(X.toarray(), dense)

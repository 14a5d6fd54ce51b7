"""Results have the container type of the input."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probkit as pk

CODES = np.arange(30) % 3
IS_MISSING = np.arange(30) % 7 == 0
POINTS = np.random.default_rng(0).normal(size=(30, 2)) + np.array([0, 100])


def fit_mixture(family, X):
    return pk.Mixture(family, 2, n_init=1, max_iter=2, tol=0, random_state=0).fit(X)


@pytest.mark.parametrize(
    "column",
    [
        pd.array(CODES, "Int64"),
        pd.array(CODES + 2**60, "Int64"),
        pd.array(CODES > 0, "boolean"),
        pd.array(CODES.astype(str), "string"),
        pd.to_datetime(CODES, unit="D").as_unit("ns"),
        pd.to_datetime(CODES, unit="D", utc=True).tz_convert("Europe/Paris"),
        pd.to_timedelta(CODES, unit="D").as_unit("ns"),
        pd.cut(CODES, 3),
        pd.period_range("2020", periods=3, freq="M")[CODES],
        pl.Series(CODES),
        pl.Series(CODES).cast(pl.Date),
        pl.Series(CODES).cast(pl.Datetime("us", "Europe/Paris")),
        pl.Series(CODES.astype(str)).cast(pl.Enum(list("2103"))),
    ],
    ids=lambda column: str(column.dtype),
)
def test_symbol_types_are_preserved_by_impute_sample_and_save(column, tmp_path):
    if isinstance(column, pl.Series):
        frame = pl.DataFrame(
            {"x": POINTS[:, 0], "c": column.clone().scatter(np.flatnonzero(IS_MISSING), None)}
        )
    else:
        frame = pd.DataFrame({"x": POINTS[:, 0], "c": pd.Series(column).mask(IS_MISSING)}).set_axis(CODES)
    pk.save(
        fit_mixture(pk.Independent({"x": pk.Gaussian(), "c": pk.Categorical()}), frame), tmp_path / "model"
    )
    model, original_values = pk.load(tmp_path / "model"), repr(frame["c"].to_list())
    imputed = model.impute(frame)["c"]
    assert repr(frame["c"].to_list()) == original_values
    assert imputed.dtype == frame["c"].dtype
    assert all(
        is_missing or new == old for is_missing, new, old in zip(IS_MISSING, imputed, column, strict=True)
    )
    assert set(imputed) == set(model.sample(200)[0]["c"]) == set(column)


@pytest.mark.parametrize("library", [pd, pl])
def test_integer_column_becomes_float_when_a_mean_is_imputed(library):
    frame = library.DataFrame({"n": [None, 1, 2]})
    frame = frame.astype("Int64") if library is pd else frame
    imputed = pk.Mixture(pk.Poisson(), 1).fit(frame).impute(frame)["n"]
    assert (str(imputed.dtype), imputed.to_list()) == ("Float64", [1.5, 1, 2])


@pytest.mark.parametrize("names", [["a", "b"], [5, 7], [1, 0]])
@pytest.mark.parametrize("selection", [slice(None, None, -1), slice(1, None), None])
def test_array_is_read_with_the_columns_of_the_training_frame(names, selection):
    X = np.where(np.c_[IS_MISSING, IS_MISSING[::-1]], np.nan, POINTS)
    frame = pd.DataFrame(X, columns=names)
    family = (
        pk.Independent({name: pk.Gaussian() for name in names[selection]}) if selection else pk.Gaussian()
    )
    model = fit_mixture(family, frame)
    assert_array_equal(model.score_samples(X), model.score_samples(frame))
    assert_array_equal(model.impute(X), model.impute(frame))
    assert list(model.sample(1)[0].columns) == names[-model.n_features_in_ :]


def test_samples_of_an_array_have_its_column_order():
    model = fit_mixture(pk.Independent({1: pk.Gaussian(), 0: pk.Gaussian()}), POINTS)
    assert_allclose(model.sample(100)[0].mean(axis=0), [0, 100], atol=1)


def test_date_column_is_rejected_as_non_numeric():
    with pytest.raises(ValueError, match=r"1970-01-01.* at row 0, column 'when' of X is not a number"):
        fit_mixture(pk.Gaussian(), pd.DataFrame({"when": pd.to_datetime(CODES)}))


def test_lazy_frame_is_rejected():
    with pytest.raises(TypeError, match="got a LazyFrame"):
        fit_mixture(pk.Gaussian(), pl.LazyFrame({"x": [1, 2]}))


def test_dask_frame_is_rejected():
    with pytest.raises(TypeError, match=r"pass X.to_dask_array"):
        fit_mixture(pk.Gaussian(), pytest.importorskip("dask.dataframe").from_pandas(pd.DataFrame(POINTS), 2))


@pytest.mark.filterwarnings("ignore:This mixture cannot be identified")
def test_an_array_of_nanosecond_times_gives_times_as_symbols():
    days = CODES.astype("M8[D]")
    symbols = fit_mixture(pk.Categorical(), days.astype("M8[ns]")).components_.symbols
    assert [time.date() for time in symbols] == days[:3].tolist()


@pytest.mark.parametrize("dtype", [pl.Datetime("ns"), pl.Datetime("ns", "UTC"), pl.Duration("ns"), pl.Time])
def test_times_with_nanoseconds_are_rejected(dtype):
    times, model = pl.Series("when", [0, None, 1000, 1001]).cast(dtype), pk.HMM(pk.Categorical(), 1)
    assert len(model.fit(times[:3]).emissions_.symbols) == 2
    with pytest.raises(ValueError, match="row 3 of column 'when' has nanoseconds"):
        model.fit(times)


@pytest.mark.parametrize("model_class", [pk.Mixture, pk.HMM])
def test_samples_keep_the_dtype_of_a_polars_enum(model_class, tmp_path):
    risk = pl.Series(["low", "high", "low"], dtype=pl.Enum(["low", "mid", "high"]))
    frame = pl.DataFrame({"unused": risk, "risk": risk, "x": [0.5, 1.0, 2.0]})
    family = pk.Independent({"x": pk.Gaussian(), "risk": pk.Categorical()})
    pk.save(model_class(family, 1).fit(frame), tmp_path / "model.pk")
    assert pk.load(tmp_path / "model.pk").sample(5)[0].schema == frame.drop("unused").schema


def test_samples_with_symbols_outside_a_polars_enum_are_strings():
    frame = pl.DataFrame({"risk": pl.Series(["low"], dtype=pl.Enum(["low"]))})
    model = pk.Mixture(pk.Categorical(symbols=["low", "high"], pseudocount=5), 1).fit(frame)
    assert set(model.sample(50, random_state=0)[0]["risk"]) == {"low", "high"}

from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin
from jaxlin import logistic, standardize

COLUMNS = {"age": [30, 41, 52, 63], "smoker": [True, False, True, True], "dose": [0.5, 1.5, 0.0, 2.0]}
CLEAN = np.array(list(COLUMNS.values()), float).T
FRAME = pd.DataFrame(COLUMNS)


@pytest.mark.parametrize(
    "table",
    [
        CLEAN.tolist(),
        np.asfortranarray(CLEAN),
        np.repeat(CLEAN, 2, axis=1)[:, ::2],
        CLEAN.astype(">f8"),
        CLEAN.astype(np.float16),
        CLEAN.astype(object),
        np.ma.masked_array(CLEAN),
        jnp.asarray(CLEAN, jnp.bfloat16),
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.assign(dose=[Decimal(str(v)) for v in COLUMNS["dose"]]),
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).cast({"dose": pl.Decimal(5, 2), "age": pl.UInt8}),
    ],
    ids=lambda table: type(table).__module__,
)
def test_data_as_users_hold_it(table, dtype):
    params, _ = standardize.fit(table)
    assert_allclose([params["mean"], params["scale"]], [CLEAN.mean(0), CLEAN.std(0)], rtol=1e-6)


@pytest.mark.parametrize("order", ["C", "F"])
def test_large_arrays_are_copied_whole(order, rng):
    table = np.asarray(rng.integers(-100, 100, (9001, 20), np.int8), order=order)
    assert_allclose(standardize.fit(table)[0]["scale"], table.std(0), rtol=1e-5)


@pytest.mark.parametrize(
    "table",
    [
        FRAME.assign(dose=["a", "b", "c", "d"]),
        FRAME.assign(dose=pd.Series([1.0, "2", 3.0, 4.0], dtype=object)),
        FRAME.assign(dose=pd.Categorical([1, 2, 1, 2])),
        FRAME.assign(dose=pd.date_range("2020", periods=4)),
        FRAME.assign(dose=[1, np.nan, 2, 3]),
        FRAME.assign(dose=pd.array([1, None, 2, 3], "Int64")),
        FRAME.assign(dose=pd.array([True, None, False, True], "boolean")),
        pl.DataFrame(COLUMNS | {"dose": ["a", "b", "c", "d"]}),
        pl.DataFrame(COLUMNS | {"dose": ["a", "b", "c", "d"]}).cast({"dose": pl.Categorical}),
        pl.DataFrame(COLUMNS | {"dose": [1, None, 2, 3]}),
        pl.DataFrame(COLUMNS | {"dose": [True, None, False, True]}),
        pl.DataFrame(COLUMNS | {"dose": [1, 2, 3, 4]}).cast({"dose": pl.Date}),
    ],
)
def test_the_column_at_fault_is_named(table):
    with pytest.raises(jaxlin.InputError, match="column 'dose'"):
        standardize.fit(table)


@pytest.mark.parametrize("dose", [[1, 1e300, 2, 3], 1_700_000_000 + np.arange(4), 1e-50 * np.arange(4)], ids=str)
def test_columns_that_float32_cannot_hold(dose):
    table = FRAME.assign(dose=dose)
    relative = np.divide(dose, np.max(dose))
    found = standardize.transform(standardize.fit(table)[0], table)
    assert_allclose(found[:, 2], (relative - relative.mean()) / relative.std(), rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": CLEAN[:, 0]}, r"\[:, None\]"),
        ({"X": [[1, 2], [3]]}, "ragged"),
        ({"X": CLEAN * 1j}, "real"),
        ({"X": None}, "numbers"),
        ({"X": np.ma.masked_equal(CLEAN, 1.5)}, "column 2 has a missing value"),
        ({"y": ["a", "b", "a", "b"]}, "labels.encode"),
        ({"y": pd.Series([0, 1, None, 1], dtype="Int64")}, "missing value .* row 2"),
        ({"y": [0, 1, 1.5, 1]}, "labels"),
        ({"y": [0, 1]}, "shape"),
        ({"l2": [1, 2]}, "vmap"),
        ({"l2": "strong"}, "l2"),
        ({"max_iter": 2.5}, "max_iter"),
        ({"class_weight": "even"}, "balanced"),
        ({"optimizer": "adam"}, "optax"),
        ({"start": {"w": np.zeros(2), "b": 0.0}}, "start"),
    ],
)
def test_bad_arguments_name_the_cause(change, message):
    with pytest.raises(jaxlin.InputError, match=message):
        logistic.fit(**{"X": CLEAN, "y": [0, 1, 0, 1]} | change)


def test_integer_labels_of_columns_are_names_too():
    table = pd.DataFrame(CLEAN)
    params, _ = standardize.fit(table[[2, 0, 1]])
    assert_array_equal(standardize.transform(params, table), standardize.transform(params, CLEAN[:, [2, 0, 1]]))


def test_values_beyond_float32_keep_their_weights_and_their_round_trip():
    X, y = np.array([[0.0], [0], [0], [1], [1], [1]]), [0, 0, 1, 0, 1, 1]
    assert_allclose(logistic.fit(X * 1e50, y)[0]["w"], np.log(4) / 1e50, rtol=1e-4)
    times = np.array([[1.7e9 + 59], [1.7e9 + 61]])
    params, _ = standardize.fit(times)
    assert_array_equal(standardize.inverse_transform(params, standardize.transform(params, times)), times)


def test_weights_that_are_one_number_broadcast():
    params, _ = jaxlin.pca.fit(CLEAN, sample_weight=np.broadcast_to(1e-3, 4))
    assert_allclose(params["mean"], CLEAN.mean(0), rtol=1e-6)

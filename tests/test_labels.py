import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin
from jaxlin import labels

STAGES, ORDER = ["severe", "none", "mild", "none"], ["none", "unused", "mild", "severe"]


@pytest.mark.parametrize(
    "y",
    [
        ["b", "a", "b"],
        [1, -1, 1],
        [2**62 + 1, 2**62, 2**62 + 1],
        [True, False, True],
        pd.Series(list("bab"), dtype="category"),
        pl.Series(list("bab")),
    ],
)
def test_labels_round_trip(y):
    codes, classes = labels.encode(y)
    assert_array_equal(codes, [1, 0, 1])
    assert labels.decode(jnp.asarray(codes), classes).tolist() == list(y)
    assert_array_equal(labels.encode(y, classes=classes[::-1])[0], [0, 1, 0])


def test_labels_that_cannot_be_encoded():
    for call, message in [
        (lambda: labels.encode(["a", None]), "missing"),
        (lambda: labels.encode([1.0, np.nan]), "missing"),
        (lambda: labels.encode(["a", np.ma.masked]), "missing"),
        (lambda: labels.encode(list(np.ma.masked_equal([[1], [2]], 2))), "missing"),
        (lambda: labels.encode(pd.Categorical(["a", None])), "missing"),
        (lambda: labels.encode(pa.array(["a", None]).dictionary_encode()), "missing"),
        (lambda: labels.encode(np.linspace(0, 1, 9)), "continuous"),
        (lambda: labels.balanced_weights(np.arange(500) % 30 / 7), "continuous"),
        (lambda: labels.encode([1, "1"]), "mixes"),
        (lambda: labels.encode(["a", "c"], classes=["a", "b"]), "'c'"),
        (lambda: labels.decode([0, -1], ["a", "b"]), "failed prediction"),
    ]:
        with pytest.raises(jaxlin.InputError, match=message):
            call()


def test_balancing():
    y, key = np.array(list("aaaaabb")), jax.random.key(0)
    assert_allclose(labels.balanced_weights(y), [0.7, 1.75])
    more, fewer = labels.oversample(y, key=key), labels.undersample(y, key=key)
    assert "".join(y[more]) == "aaaaabbbbb" and set(more) == set(range(7))
    assert "".join(y[fewer]) == "aabb" and len(set(fewer)) == 4


@pytest.mark.parametrize(
    "y",
    [
        pd.Categorical(STAGES, ORDER),
        pd.Series(pd.Categorical(STAGES, ORDER, ordered=True)),
        pd.DataFrame({"stage": pd.Categorical(STAGES, ORDER)}),
        pl.Series(STAGES, dtype=pl.Enum(ORDER)),
        pa.array(pd.Categorical(STAGES, ORDER, ordered=True)),
        pa.chunked_array([pa.array(pd.Categorical(STAGES, ORDER, ordered=True))]),
    ],
)
def test_categories_keep_their_order(y):
    codes, classes = labels.encode(y)
    assert codes.tolist() == [2, 0, 1, 0] and classes.tolist() == ["none", "mild", "severe"]


def test_categories_of_any_kind_keep_their_order():
    for order in [3, 1], [0.3, 0.1], pd.to_datetime(["2020-01-02", "2019-05-06"]), pd.interval_range(0, 2)[::-1]:
        assert labels.encode(pd.Series(pd.Categorical.from_codes([1, 0, 1], order)))[0].tolist() == [1, 0, 1]


def test_a_few_doses_or_listed_values_are_labels():
    assert labels.encode([0.5, 2.5, 0.5, 0.25])[0].tolist() == [1, 2, 1, 0]
    values = np.linspace(0, 1, 30)
    assert_array_equal(labels.encode(values, classes=values)[0], np.arange(30))

"""A handful of the real tables that the benchmark suite `real_tables` judges by the hundred."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxlin

sys.path.append(str(Path(__file__).parents[1]))  # Last, so that an installed jaxlin is still the one under test.
from benchmarks import judges, r_datasets
from benchmarks.suites import stress


@pytest.fixture(scope="module")
def tables():
    """The first few, in a seeded order, that are small enough to share their programs."""
    loaded = ((name, r_datasets.load(name)) for name in np.random.default_rng(0).permutation(r_datasets.names()))
    small = ((name, table) for name, table in loaded if len(table) < 200 and pd.get_dummies(table).shape[1] == 9)
    return dict(itertools.islice(small, 5))


@pytest.mark.parametrize("fit", r_datasets.FITS)
def test_each_fit_is_right_or_refused_truly(fit, tables):
    verdicts = r_datasets.verdicts(fit, tables)
    assert judges.RIGHT in verdicts.values()
    assert not {name: verdict for name, verdict in verdicts.items() if verdict in judges.FAULTS}


@pytest.mark.parametrize("fit", ["logistic, l2=0", "logistic, l2=1", "logistic standard errors"])
def test_the_judges_notice_a_fit_of_slightly_different_data(fit, tables, monkeypatch):
    exact = jaxlin.logistic.fit
    monkeypatch.setattr(jaxlin.logistic, "fit", lambda X, y, **options: exact(X * 1.1, y, **options))
    assert judges.RIGHT not in r_datasets.verdicts(fit, tables).values()


@pytest.mark.parametrize(
    ("name", "fit", "expected"),
    [
        ("openintro/gdp_countries", "softmax, l2=1", judges.RIGHT),  # Its values span ten orders of magnitude.
        ("wooldridge/kielmc", "softmax, l2=0", judges.REFUSED_TRULY),  # It is separated, and nearly collinear.
    ],
)
def test_tables_whose_rows_saturate_long_before_the_optimum(name, fit, expected):
    assert r_datasets.verdicts(fit, {name: r_datasets.load(name)}) == {name: expected}


@pytest.mark.parametrize("seed", [11, 25])
def test_a_ridge_still_counts_on_wide_float32_data_in_vast_units(seed):
    assert stress.JUDGES["logistic, l2=1"](*stress.problem(seed, 40, 150, "float32")) == judges.RIGHT

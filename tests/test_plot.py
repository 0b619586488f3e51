from types import SimpleNamespace

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose
from support import labelled

from jaxlin import inference, logistic, metrics, model_selection, pca, plot, pls

X, Y = labelled()
NAMES = ["$5 to $10", "_hidden", r"$\nonsense{$", "plain"]
TABLE = pd.DataFrame(X, columns=NAMES)


@pytest.fixture(autouse=True)
def close_figures():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "draw",
    [
        lambda: plot.coefficient_path([1, 10], {"w": X[:2]}, names=NAMES),
        lambda: plot.coefficient_path([1, 10], jax.tree.map(lambda *w: np.stack(w), *[logistic.fit(TABLE, Y)[0]] * 2)),
        lambda: plot.odds_ratios(inference.summary(logistic.fit(TABLE, Y)[0], X, Y)),
        lambda: plot.outliers(SimpleNamespace(t2=[1, 2, 9, 9], q=[9, 9, 1, 9], t2_limit=5, q_limit=5), names=NAMES),
        lambda: plot.loadings(pca.fit(TABLE, n_components=2)[0]),
        lambda: plot.scores(X, np.resize(NAMES, 200)),
        lambda: plot.loadings(pca.fit(X, n_components=2)[0], names=NAMES),
        lambda: plot.vip(pls.fit(TABLE, Y, n_components=2)[0]),
        lambda: plot.sources(TABLE),
        lambda: [plot.roc(Y, X[:, 0], label=name, ax=plt.gca()) for name in NAMES][-1],
        lambda: [plot.precision_recall(Y, X[:, 0], label=name, ax=plt.gca()) for name in NAMES][-1],
    ],
)
def test_names_stay_text(draw):
    figure = draw().figure
    figure.canvas.draw()
    literal = [text.get_text() for text in figure.findobj(Text) if not text.get_parse_math()]
    assert all(any(name in text for text in literal) for name in NAMES)


def test_plots_show_the_values():
    ax = plot.calibration([0, 0, 0, 1, 0, 1, 1, 1], [0.2] * 4 + [0.7] * 4, bins=2)
    assert_allclose(ax.lines[-1].get_xydata(), [[0.2, 0.25], [0.7, 0.75]], rtol=1e-6)
    assert_allclose(plot.scree({"explained_variance_ratio": [0.5, 0.25]}).lines[0].get_ydata(), [0.5, 0.75])
    assert_allclose(plot.threshold_curve(Y, X[:, 0]).lines[0].get_ydata().max(), metrics.best_threshold(Y, X[:, 0])[1])
    found = model_selection.cross_validate(logistic, X, Y, folds=np.arange(200) % 3, grid={"l2": [100, 1]})
    assert_allclose(plot.validation_curve(found).lines[0].get_xydata(), [[1, found.mean[1]], [100, found.mean[0]]])


def test_a_tie_at_the_top_keeps_its_own_point():
    ax = plot.calibration(np.arange(100) >= 5, np.where(np.arange(100) < 5, 0.1, 0.9))
    assert_allclose(ax.lines[-1].get_xydata(), [[0.1, 0], [0.9, 1]])


def test_remembered_wavelengths_are_positions():
    params, _ = pca.fit(TABLE.set_axis([900, 902, 910, 950], axis=1), n_components=2)
    assert_allclose(plot.loadings(params).lines[-1].get_xdata(), [900, 902, 910, 950])


@pytest.mark.parametrize("y", [pd.Series(X[:, 0], name="$ a $"), pd.Series(np.arange(200) % 60, name="$ a $")])
def test_a_quantity_gets_a_colour_bar(y):
    ax = plot.scores(X, y)
    assert ax.get_legend() is None and ax.figure.axes[1].get_ylabel() == "$ a $"
    assert_allclose(ax.collections[0].get_array(), y)


def test_an_odds_ratio_that_overflows_is_drawn_and_printed():
    rows = X * [1e-4, 1, 1, 1]
    params, _ = logistic.fit(rows, Y)
    summary = inference.summary(params, rows, Y)
    ax = plot.odds_ratios(summary)
    (text,) = (text.get_text() for text in ax.texts)
    assert text in str(summary) and int(text.split("e")[1]) == np.floor(params["w"][0] / np.log(10))
    assert any(line.get_marker() in "<>" and 0 in line.get_ydata() for line in ax.lines)


def test_outliers_names_the_rows_beyond_a_limit():
    found = pca.outliers(pca.fit(X, n_components=2)[0], X, reference=X, level=0.99)
    beyond = np.flatnonzero((found.t2 > found.t2_limit) | (found.q > found.q_limit))
    assert len(beyond) and sorted(int(text.get_text()) for text in plot.outliers(found).texts) == beyond.tolist()

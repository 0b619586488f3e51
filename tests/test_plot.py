import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose
from support import labelled

from jaxlin import inference, logistic, metrics, model_selection, pca, plot, pls

X, Y = labelled()
NAMES = ["$5 to $10", "_hidden", r"$\nonsense{$", "plain"]


@pytest.fixture(autouse=True)
def close_figures():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "draw",
    [
        lambda: plot.coefficient_path([1, 10], {"w": X[:2]}, names=NAMES),
        lambda: plot.odds_ratios(inference.summary(logistic.fit(X, Y)[0], X, Y, names=NAMES)),
        lambda: plot.scores(X, np.resize(NAMES, 200)),
        lambda: plot.loadings(pca.fit(X, n_components=2)[0], names=NAMES),
        lambda: plot.vip(pls.fit(X, Y, n_components=2)[0], names=NAMES),
        lambda: plot.sources(X, names=NAMES),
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

"""scikit-learn estimators over the functional core: change an import, and keep the script.

Install with the `sklearn` extra. They take what the originals take, and return NumPy arrays in the input's precision.
"""

from jaxlin.sklearn._classifier import LogisticRegression
from jaxlin.sklearn._classifier_cv import LogisticRegressionCV
from jaxlin.sklearn._reducers import PCA, FastICA, PLSRegression

__all__ = ["PCA", "FastICA", "LogisticRegression", "LogisticRegressionCV", "PLSRegression"]

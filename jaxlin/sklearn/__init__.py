"""scikit-learn estimators over the functional core: change an import, and keep the script.

Install with the `sklearn` extra. They take and return NumPy arrays, in the input's own precision.
"""

from jaxlin.sklearn._classifier import LogisticRegression
from jaxlin.sklearn._reducers import PCA, FastICA, PLSRegression

__all__ = ["PCA", "FastICA", "LogisticRegression", "PLSRegression"]

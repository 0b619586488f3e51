"""Fits for data that does not fit in memory, with the answers of the in-memory ones.

A source is any of:

- an array or a `numpy.memmap`, or a tuple of them such as ``(X, y)``, which is read in slices;
- an iterable of batches, such as a list or a generator;
- a function that returns such an iterable.

A batch is X, or ``(X, y)`` for a supervised model. With `weighted=True`, the rows' weights follow.
Tables are matched to the first batch by the names of their columns.
The results are ordinary params, for each model's own `transform` and `predict`.
"""

from jaxlin.streaming._classifiers import logistic, softmax
from jaxlin.streaming._reducers import pca, pls, standardize, totals
from jaxlin.streaming._totals import Totals, merge

__all__ = ["Totals", "logistic", "merge", "pca", "pls", "softmax", "standardize", "totals"]

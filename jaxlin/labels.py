"""Class labels: numbering any labels from 0, and balancing the classes.

These run on the host, where text and 64-bit ids stay exact, so call them outside `jit`.
"""

from collections.abc import Callable

import jax
import numpy as np

from jaxlin._core import arguments, categories, frames, tables
from jaxlin._core.errors import InputError
from jaxlin._core.types import Data

_REMEDY = "Cut them into classes first, or if they are labels, list them in labels.encode(y, classes=...)."


def encode(y: Data, *, classes: Data | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Number the labels y (n,) from 0: text, -1 and +1, booleans or large ids.

    Parameters
    ----------
    y : shape (n,)
    classes : shape (K,), optional
        The labels in the order to number them. The default is those that occur, sorted or in a Categorical's own
        order. Pass the training set's to encode a test set alike, or ``["well", "ill"]`` to choose which class is 1.

    Returns
    -------
    codes : int32, shape (n,)
    classes : shape (K,)

    Examples
    --------
    >>> from jaxlin import labels
    >>> codes, classes = labels.encode(["well", "ill", "well"])
    >>> print(codes, labels.decode(codes, classes))
    [1 0 1] ['well' 'ill' 'well']
    """
    if classes is None:
        return categories.classes(y, "y", _REMEDY)
    codes, found = categories.number(y, "y")
    classes = categories.as_labels(classes, "classes")
    numbers = {label: number for number, label in enumerate(classes.tolist())}
    if len(numbers) < len(classes):
        raise InputError("classes holds a label twice.")
    if unknown := [label for label in found.tolist() if label not in numbers]:
        raise InputError(f"y holds {unknown[0]!r}, which is not among the classes.")
    return np.array([numbers[label] for label in found.tolist()], np.int32)[codes], classes


def decode(codes: Data, classes: Data) -> np.ndarray:
    """The labels, in the shape of `codes`, that `encode` gave those numbers. `classes` has shape (K,)."""
    numbers = np.asarray(tables.to_numeric(categories.concrete(codes, "codes"), "codes"))
    classes = categories.as_labels(classes, "classes")
    valid = np.isin(numbers, np.arange(len(classes)))
    if not valid.all():
        raise InputError(
            f"codes must be 0 to {len(classes) - 1}, but holds {numbers[~valid][0]}. -1 marks a failed prediction."
        )
    return classes[numbers.astype(np.intp)]


def balanced_weights(y: Data, *, sample_weight: Data | None = None) -> np.ndarray:
    """One weight for each class (K,), in `encode`'s order, that gives all classes the same total weight.

    It is what ``class_weight="balanced"`` uses. y (n,) may hold any labels.
    """
    codes, classes = encode(y)
    rows = tables.Table(codes, "y", index=frames.row_index(y))
    weights = arguments.weights(categories.concrete(sample_weight, "sample_weight"), rows)
    totals = np.bincount(codes, np.asarray(weights))
    if not totals.all():
        raise InputError(f"The class {classes.tolist()[totals.argmin()]!r} has no weight.")
    return totals.sum() / (len(totals) * totals)


def oversample(y: Data, *, key: jax.Array) -> np.ndarray:
    """Sorted row indices that keep every row of y (n,) and repeat rows until the classes are equal in size.

    Resample only training rows: a row and its copy must not fall on both sides of a split.
    """
    return _resample(y, key, np.max)


def undersample(y: Data, *, key: jax.Array) -> np.ndarray:
    """Sorted row indices that keep as many distinct rows of each class in y (n,) as the smallest has."""
    return _resample(y, key, np.min)


def _resample(y: Data, key: jax.Array, target: Callable[[np.ndarray], int]) -> np.ndarray:
    codes, classes = encode(y)
    rng, size = arguments.host_generator(key), target(np.bincount(codes))
    chosen = [np.resize(rng.permutation(np.flatnonzero(codes == k)), size) for k in range(len(classes))]
    return np.sort(np.concatenate(chosen))

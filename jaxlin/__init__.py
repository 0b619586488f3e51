"""Linear classifiers and the reductions that feed them, as compiled, pure JAX functions."""

from jaxlin import ica, information, labels, logistic, pca, pls, plsda, softmax, standardize
from jaxlin._errors import ConvergenceError, ConvergenceWarning, InputError
from jaxlin._status import Info, Status, check

__all__ = ["ConvergenceError", "ConvergenceWarning", "Info", "InputError", "Status", "check", "standardize"]

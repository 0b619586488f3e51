"""The exceptions and the warning that users see."""

import inspect
import os
import warnings
from contextvars import ContextVar

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class InputError(ValueError):
    """An argument has the wrong shape, type or values."""


class ConvergenceError(RuntimeError):
    """The input is valid, but the fit has no finite answer or did not reach it."""


class ConvergenceWarning(UserWarning):
    """A fit returned its last iterate, as the caller allowed, without converging."""


#: The class that `warn` uses in this thread. The estimators set one that scikit-learn's filters match.
warning_class: ContextVar[type[Warning]] = ContextVar("warning_class", default=ConvergenceWarning)


def warn(message: str, category: type[Warning] | None = None) -> None:
    """Warn from the line that called into the package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category or warning_class.get(), stacklevel=level)

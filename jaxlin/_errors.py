"""The exceptions and the warning that users see."""

from jaxlin._core.errors import ConvergenceError, ConvergenceWarning, InputError

__all__ = ["ConvergenceError", "ConvergenceWarning", "InputError"]

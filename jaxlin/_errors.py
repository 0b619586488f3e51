"""The exceptions and the warning that users see."""


class InputError(ValueError):
    """An argument has the wrong shape, type or values."""


class ConvergenceError(RuntimeError):
    """The input is valid, but the fit has no finite answer or did not reach it."""


class ConvergenceWarning(UserWarning):
    """A fit returned its last iterate, as the caller allowed, without converging."""

"""The classifiers' public calls, from the user's arguments to the compiled programs and back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin import _inputs, _loop, _status
from jaxlin._convert import to_float
from jaxlin._errors import InputError
from jaxlin._glm import programs, solve
from jaxlin._glm.problem import Arrays
from jaxlin._glm.programs import Form
from jaxlin._status import Info
from jaxlin._types import Converted, Data, Optimizer, OptState, Params

SHAPES = {"logistic": {"w": "d", "b": ""}, "softmax": {"w": "dK", "b": "K"}}


class Call(NamedTuple):
    """The arguments that define an objective, converted."""

    arrays: Arrays
    form: Form
    originals: dict[str, Data]
    params: Params | None

    def loss(self) -> jax.Array:
        return self.checked(programs.loss(self.params, self.arrays, form=self.form))

    def grad_step(self, opt_state: OptState, optimizer: Optimizer) -> tuple[Params, OptState, jax.Array]:
        optimizer = _loop.require_optimizer(optimizer)
        return self.checked(
            programs.grad_step(self.params, opt_state, self.arrays, form=self.form, optimizer=optimizer)
        )

    def l1_grid(self, size: int, ratio: float) -> jax.Array:
        if not (isinstance(ratio, float) and 0 < ratio < 1):
            raise InputError(f"ratio must be a float between 0 and 1, but is {ratio!r}.")
        top = self.checked(programs.critical_l1(self.arrays, form=self.form))
        # A hair above the critical value, so that rounding leaves no weight in the first fit.
        return top * np.geomspace(1.0001, ratio, _inputs.count(size, "size"), dtype=top.dtype)

    def fit(
        self, optimizer: Optimizer | None, tol: Data | None, max_iter: Any, allow_unconverged: bool
    ) -> tuple[Params, Info]:
        X, _, weights, _, _, l1 = self.arrays
        if optimizer is not None and l1 is not None:
            raise InputError("l1 cannot be combined with optimizer: gradient steps never reach exact zeros.")
        if tol is None:
            tol = solve.default_tol(X.shape, self.form.K, X.dtype) if optimizer is None else 1e-4
        lenient = _inputs.flag(allow_unconverged, "allow_unconverged") or optimizer is not None
        arguments = self.arrays, self.params, _inputs.number(tol, "tol", X.dtype), _inputs.limit(max_iter)
        if optimizer is None:
            params, info = programs.fit(*arguments, form=self.form, allow_unconverged=lenient)
        else:
            optimizer = _loop.require_optimizer(optimizer)
            params, info = programs.textbook_fit(*arguments, form=self.form, optimizer=optimizer)
        _status.report(info, self.originals, weights, lenient)
        return params, info

    def checked(self, outcome: tuple[Any, jax.Array]) -> Any:
        return _status.checked(outcome, self.params, self.originals, self.arrays.weights)


def convert(
    model: str,
    params: Params | None,
    X: Data,
    y: Data,
    sample_weight: Data | None = None,
    class_weight: Data | None = None,
    l2: Data = 0.0,
    l1: Data | None = None,
    fit_intercept: bool = True,
    *,
    firth: bool = False,
    n_classes: int | None = None,
    fitting: bool = False,
) -> Call:
    """Convert a call's arguments. While `fitting`, `params` is the optional start."""
    if params is not None or not fitting:
        params = _inputs.params(params, model, SHAPES[model], "start" if fitting else "params")
    data = _inputs.matrix(X, width=None if fitting or params is None else len(params["w"]))
    (n, d), dtype = data.shape, data.dtype
    if n == 0:
        raise InputError(f"X is empty: it has shape {data.shape}.")
    labels, weights = _inputs.vector(y, "y", n, dtype), _inputs.weights(sample_weight, data)
    K = 1
    if model == "softmax":
        K = _inputs.class_count(len(params["b"]) if params and n_classes is None else n_classes, labels, weights)
    if fitting and params is not None:
        params = start_for(model, params, d, K, dtype)
    balanced, class_weight = class_weights(class_weight, max(K, 2), dtype)
    if _inputs.flag(firth, "firth") and (l1 is not None or d >= n):
        raise InputError("firth=True needs more rows than columns, and cannot be combined with l1.")
    arrays = Arrays(
        data,
        labels,
        weights,
        class_weight,
        _inputs.number(l2, "l2", dtype, each=d),
        None if l1 is None else _inputs.number(l1, "l1", dtype, each=d),
    )
    form = Form(K, balanced, _inputs.flag(fit_intercept, "fit_intercept"), bool(firth))
    return Call(arrays, form, {"X": X, "y": y}, params)


def apply(model: str, program: Callable[..., Any], params: Params, X: Data, *numbers: Converted) -> jax.Array:
    """Run a compiled function of the logits."""
    params = _inputs.params(params, model, SHAPES[model])
    return _status.checked(program(params, _inputs.matrix(X, width=len(params["w"])), *numbers), params, {"X": X})


def class_weights(class_weight: Data | None, n_classes: int, dtype: Any) -> tuple[bool, Converted | None]:
    """Whether to balance the classes, and otherwise their weights, from a sequence or a dict."""
    if class_weight is None or isinstance(class_weight, str):
        return _inputs.choice(class_weight, "class_weight", ["balanced", None]) is not None, None
    if hasattr(class_weight, "items"):  # a dict, or a pandas Series indexed by class
        class_weight = dict(class_weight.items())
        if unknown := set(class_weight) - set(range(n_classes)):
            raise InputError(f"class_weight names {unknown}, but the classes are 0 to {n_classes - 1}.")
        class_weight = [class_weight.get(label, 1.0) for label in range(n_classes)]
    weights = _inputs.number(class_weight, "class_weight", dtype, each=n_classes)
    if weights.ndim == 0:
        raise InputError(f'class_weight must be "balanced", or one weight for each of {n_classes} classes.')
    return False, weights


def start_for(model: str, start: Params, d: int, K: int, dtype: Any) -> Params:
    """A warm start, checked against the data's shape and in its precision."""
    start = _inputs.params(start, model, SHAPES[model], "start")
    if (len(start["w"]), start["b"].size) != (d, K):
        raise InputError(f"start has w of shape {start['w'].shape}, which does not fit this data.")
    return {name: to_float(value, "start", dtype) for name, value in start.items()}

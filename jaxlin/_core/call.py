"""The one path of every public call: pad, run the short program, fall back in float64, trim, and raise.

A program is a function whose positional arguments are arrays and whose keyword-only arguments are static. It
returns an `Outcome`. Decorated with `program`, it takes `Table`s too, and returns the value or raises.

| The arguments are | The call |
|---|---|
| on the host, or lanes of an eager `vmap` that are | is padded, and runs a stored executable |
| on the host, for a program that is `numpy=True` | runs the same function on NumPy arrays, and compiles nothing |
| on an accelerator, or sharded | runs under `jit` as it is |
| traced | becomes part of the caller's program, fallback included, in the caller's precision |

A program with the keyword `fallback` has two forms. The short one, with `fallback=False`, may decline with the status
NEEDS_X64 but never succeeds wrongly. A caller who knows that it would decline passes `fallback=True`.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._core import arrays, errors, padding, programs, sparse, status, tables, transforms, tuning
from jaxlin._core.arrays import FLOAT32, FLOAT64
from jaxlin._core.errors import InputError
from jaxlin._core.padding import Lanes, Layout, Plan
from jaxlin._core.programs import Recipe
from jaxlin._core.status import Outcome, Status
from jaxlin._core.tables import Table
from jaxlin._core.types import Array, TreeDef

T = TypeVar("T")


class Program(Generic[T]):
    """A function behind the call path. See `program`."""

    def __init__(
        self,
        function: Callable[..., Outcome[T]],
        axes: Mapping[str, str],
        cost: Callable[..., float],
        numpy: bool,
        float64: bool,
    ) -> None:
        parameters = inspect.signature(function).parameters
        positional = tuple(name for name, p in parameters.items() if p.kind is not p.KEYWORD_ONLY)
        self.function, self.cost, self.numpy, self.float64 = function, cost, numpy, float64
        self.layout = Layout(tuple((sparse.AXES | dict(axes)).items()), positional)
        self.has_fallback = "fallback" in parameters
        self.keeps_rows = axes.get("value", "").startswith("n")

    def __call__(self, *args: object, **static: object) -> T:
        call = _Call(self, *jax.tree.flatten(args), static)
        outcome = transforms.dispatch(call.leaves, call.run_concrete, call.run_traced)
        if not isinstance(outcome.status, jax.core.Tracer) and not transforms.is_staged():
            call.report(int(arrays.to_host(outcome.status)))
        return outcome.value


def program(
    axes: Mapping[str, str] | None = None,
    *,
    cost: Callable[..., float] = lambda **_: 1,
    numpy: bool = False,
    float64: bool = False,
) -> Callable[[Callable[..., Outcome[T]]], Program[T]]:
    """Put a function behind the call path.

    Parameters
    ----------
    axes : dict, optional
        The axes of the arguments and of the results, by the name of the parameter, field or key, as in
        {"X": "nd", "weights": "n", "w": "d"}. A bare result is called "value". Axes n and d are padded.
    cost : function of the static arguments
        The work on each element of X, relative to a logistic fit's. More work means less padding.
    numpy : bool
        The function also runs on NumPy arrays, which keep their own precisions.
    float64 : bool
        An eager call that has to be compiled, such as a `vmap`, runs in float64: the function cannot decline.

    Two parameters have a meaning here. `weights` says which rows count, and float64 `params` are applied in float64.
    """
    return functools.partial(Program, axes=axes or {}, cost=cost, numpy=numpy, float64=float64)


class _Call:
    """One call of a program, with its arguments flattened."""

    def __init__(
        self, program: Program, given: list[Array | Table], outline: TreeDef, static: dict[str, object]
    ) -> None:
        self.program, self.given, self.outline, self.static = program, given, outline, static
        self.tables = [leaf for leaf in given if isinstance(leaf, Table)]
        args = outline.unflatten([leaf.values if isinstance(leaf, Table) else leaf for leaf in given])
        self.tree: TreeDef
        self.leaves, self.tree = jax.tree.flatten(args)
        named = dict(zip(program.layout.parameters, args))
        self.weights, self.params = named.get("weights"), jax.tree.leaves(named.get("params"))
        leading = [self.tables[0].values] if self.tables else [*filter(arrays.is_float, self.leaves)][:1]
        is_single = all(leaf.dtype == FLOAT32 for leaf in leading + self.params)
        self.dtype = FLOAT32 if is_single else arrays.default_float()  #: of the results

    def run_traced(self, leaves: list[Array], lanes: Lanes) -> Outcome:
        for table in self.narrowed_tables():
            tables.require_unflattened(table, self.weights)
        return self.under_jit(self.recipe(lanes, fallback=True), leaves, self.dtype)

    def run_concrete(self, leaves: list[Array], lanes: Lanes) -> Outcome:
        self.on_host = all(map(arrays.is_host_data, leaves))
        leaves = list(map(np.asarray, leaves)) if self.on_host else leaves
        with np.errstate(all="ignore"):
            if self.on_host and self.program.numpy and not lanes:
                outcome = self.program.function(*self.tree.unflatten(leaves), **self.static)
                return self.delivered(outcome, wide=outcome.rounding > status.EAGER_ROUNDING)
            # A short program that declines returns NaN, which is no fault of the caller's.
            with jax.debug_nans(False), jax.debug_infs(False), jax.disable_jit(False):
                outcome, wide = (self.sweep(leaves, lanes), False) if lanes else self.single(leaves)
            return self.delivered(outcome, wide)

    def single(self, leaves: list[Array]) -> tuple[Outcome, bool]:
        """The short program if it can serve, or else the fallback, and whether the results need float64."""
        beyond_float32 = self.is_flattened()
        if not (beyond_float32 or self.starts_in_float64()):
            outcome = self.attempt(leaves, (), self.dtype, fallback=False)
            code = int(arrays.to_host(outcome.status))
            if not self.declined(code, float(arrays.to_host(outcome.rounding))):
                return outcome, False
            self.refuse_bad_values_early()
            beyond_float32 = code == Status.BAD_VALUES and any(map(tables.overflows, self.tables))
        outcome = self.attempt(leaves, (), self.widest(), fallback=True)
        return outcome, beyond_float32 or bool(arrays.to_host(outcome.rounding) > status.EAGER_ROUNDING)

    def sweep(self, leaves: list[Array], lanes: Lanes) -> Outcome:
        """The lanes together in the short program, and then each that it declines in the fallback, alone."""
        plan = self.plan(leaves, lanes)
        together, pending = None, list(np.ndindex(plan.lanes))
        if not (self.is_flattened() or self.static.get("fallback")) or not pending:
            dtype = self.widest() if self.starts_in_float64() else self.dtype
            together = self.attempt(leaves, lanes, dtype, fallback=False)
            code, rounding = arrays.to_host(together.status), arrays.to_host(together.rounding)
            declined = self.declined(code, rounding) & (code != Status.BAD_WEIGHTS)
            retry = np.argwhere(declined & (dtype == FLOAT32 or self.program.has_fallback)).tolist()
            pending = [place for place in map(tuple, retry) if self.is_finite(plan.lane(leaves, place))]
        for place in pending:
            found = self.attempt(plan.lane(leaves, place), (), self.widest(), fallback=True)
            if self.dtype == FLOAT32 and arrays.to_host(found.rounding) > status.TRACED_ROUNDING:
                found = status.failed(found, Status.NEEDS_X64)
            together = _with_lane(together, plan.lanes, place, found)
        assert together is not None
        return together

    def attempt(self, leaves: list[Array], lanes: Lanes, dtype: np.dtype, fallback: bool) -> Outcome:
        """One run of one form of the program, in `dtype`."""
        recipe = self.recipe(lanes, fallback)
        with jax.enable_x64(dtype == FLOAT64):
            if not self.on_host:
                return self.under_jit(recipe, leaves, dtype)
            plan = self.plan(leaves, lanes)
            copies = plan.pad(leaves, dtype)
            return plan.trim(programs.executable(recipe, copies, plan, self.refuse_bad_values_early)(*copies))

    def under_jit(self, recipe: Recipe, leaves: list[Array], dtype: np.dtype) -> Outcome:
        leaves = [_for_jit(leaf, dtype) for leaf in leaves]
        return programs.jitted(recipe, leaves, reduces=not self.program.keeps_rows)(*leaves)

    def recipe(self, lanes: Lanes, fallback: bool) -> Recipe:
        static = self.static | {"fallback": fallback} if self.program.has_fallback else self.static
        return Recipe(self.program.function, tuple(static.items()), self.tree, lanes)

    def plan(self, leaves: list[Array], lanes: Lanes) -> Plan:
        shapes = tuple([leaf.shape for leaf in leaves])
        return padding.plan(self.program.layout, self.tree, lanes, shapes, self.program.cost(**self.static))

    def widest(self) -> np.dtype:
        return FLOAT64 if tuning.has_float64() else self.dtype

    def starts_in_float64(self) -> bool:
        wide_params = self.dtype == FLOAT32 and any(leaf.dtype == FLOAT64 for leaf in self.params)
        return wide_params or self.program.float64 or bool(self.static.get("fallback"))

    def narrowed_tables(self) -> list[Table]:
        """The tables that are learned from in float32."""
        return [table for table in self.tables if table.learned and self.dtype == FLOAT32]

    def is_flattened(self) -> bool:
        return any(tables.flattened_column(each.values, self.weights) is not None for each in self.narrowed_tables())

    def declined(self, code: Array, rounding: Array) -> Array:
        """Where a first attempt is not the last word. In float32, bad values or weights may be only an overflow."""
        unsolved = (code >= Status.SEPARATION) & self.program.has_fallback
        if self.dtype == FLOAT64:
            return unsolved
        coarse = (code == Status.NEEDS_X64) | ((code == Status.OK) & (rounding > status.EAGER_ROUNDING))
        return unsolved | coarse | (code == Status.BAD_VALUES) | (code == Status.BAD_WEIGHTS)

    def delivered(self, outcome: Outcome, wide: bool) -> Outcome:
        """The results as JAX arrays in the call's precision, or in float64 if they are `wide`."""
        tree: TreeDef
        results, tree = jax.tree.flatten(outcome.value)
        if self.dtype == FLOAT32 and any(result.dtype == FLOAT64 for result in results):
            results = [arrays.to_host(result) if result.dtype == FLOAT64 else result for result in results]
            results = results if wide else _narrowed(results)
        return Outcome(tree.unflatten(arrays.to_device(results)), *outcome[1:])

    def is_finite(self, leaves: list[Array]) -> bool:
        """Whether one lane's params and tables are finite, in the rows that have weight."""
        parts = self.outline.flatten_up_to(self.tree.unflatten(leaves))
        lane = [dataclasses.replace(a, values=b) if isinstance(a, Table) else b for a, b in zip(self.given, parts)]
        try:
            _Call(self.program, lane, self.outline, self.static).refuse_bad_values()
        except InputError:
            return False
        return True

    def refuse_bad_values_early(self) -> None:
        """A program finds bad values itself, so the host looks first only where that may spare a compilation."""
        if not (self.program.numpy or arrays.is_traced(self.leaves)):
            self.refuse_bad_values()

    def refuse_bad_values(self) -> None:
        if any(arrays.is_readable(leaf) and np.isnan(leaf).any() for leaf in self.params):
            raise InputError("params hold NaN: they come from a fit that failed. jaxlin.check(info) says why.")
        for table in self.tables:
            tables.require_finite(table, self.weights)

    def report(self, code: int) -> None:
        """Raise or warn for the status of an eager call."""
        if code == Status.NO_CONVERGENCE and self.static.get("allow_unconverged"):
            errors.warn("The fit did not converge, and these params are the last iterate. Raise max_iter or tol.")
        elif code:
            if code in (Status.BAD_VALUES, Status.BAD_LABELS):
                self.refuse_bad_values()
            status.require_ok(np.asarray(code))


def _for_jit(leaf: Array, dtype: np.dtype) -> Array:
    """A leaf in `dtype`, which the caller can no longer change."""
    dtype = dtype if leaf.dtype in (FLOAT32, FLOAT64) else leaf.dtype
    if isinstance(leaf, jax.Array):
        return leaf if leaf.dtype == dtype and not leaf.weak_type else jnp.asarray(leaf, dtype)
    if leaf.ndim == 1 and leaf.size and leaf.strides == (0,):  # As a constant, it would be written into the program.
        # Without the barrier, XLA would spend a minute folding sums over a million ones.
        return jax.lax.optimization_barrier(jnp.full(leaf.shape, leaf[0], dtype))
    with np.errstate(over="ignore"):
        return arrays.padded_copy(np.asarray(leaf), leaf.shape, dtype)


def _narrowed(results: list[Array]) -> list[Array]:
    """float64 results in float32, unless one of them would overflow."""
    try:
        with np.errstate(over="raise"):
            return [arrays.padded_copy(r, r.shape, FLOAT32) if r.dtype == FLOAT64 else r for r in results]
    except FloatingPointError:
        return results


def _with_lane(together: Outcome | None, shape: tuple[int, ...], lane: tuple[int, ...], found: Outcome) -> Outcome:
    def insert(new: Array, lanes: Array | None = None) -> np.ndarray:
        lanes = np.empty(shape + new.shape, new.dtype) if lanes is None else arrays.to_host(lanes)
        lanes = lanes if lanes.flags.writeable else lanes.copy()
        lanes[lane] = arrays.to_host(new)
        return lanes

    return jax.tree.map(insert, found) if together is None else jax.tree.map(insert, found, together)

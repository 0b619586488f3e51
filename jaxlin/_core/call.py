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
import math
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef

from jaxlin._core import arrays, errors, ladder, padding, programs, sparse, status, tables, transforms, tuning
from jaxlin._core.arrays import FLOAT32, FLOAT64
from jaxlin._core.errors import InputError
from jaxlin._core.programs import Recipe
from jaxlin._core.status import Outcome, Status
from jaxlin._core.tables import Table
from jaxlin._core.types import Array

T = TypeVar("T")

_QUICK_CODE_FROM = 1 << 25  # From this much work on, faster code is worth a slower compilation.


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
        self.function, self.axes, self.cost, self.numpy = (
            function,
            tuple((sparse.AXES | dict(axes)).items()),
            cost,
            numpy,
        )
        self.float64 = float64
        self.positional = tuple(name for name, p in parameters.items() if p.kind is not p.KEYWORD_ONLY)
        self.has_fallback = "fallback" in parameters
        self.keeps_rows = axes.get("value", "").startswith("n")

    def __call__(self, *args: object, **static: object) -> T:
        call = _Call(self, *jax.tree.flatten(args), static)
        outcome = transforms.dispatch(call.leaves, call.run_concrete, call.run_traced)
        if not isinstance(outcome.status, jax.core.Tracer) and not transforms.is_staged():
            call.report(Status(int(arrays.to_host(outcome.status))))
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
        self, program: Program, given: list[Array | Table], outline: PyTreeDef, static: dict[str, object]
    ) -> None:
        self.program, self.given, self.outline, self.static = program, given, outline, static
        self.tables = [leaf for leaf in given if isinstance(leaf, Table)]
        args = outline.unflatten([leaf.values if isinstance(leaf, Table) else leaf for leaf in given])
        self.leaves, tree = jax.tree.flatten(args)
        self.recipe, named = Recipe(program.function, tuple(static.items()), tree), dict(zip(program.positional, args))
        self.weights, self.params = named.get("weights"), jax.tree.leaves(named.get("params"))
        floats = [leaf for leaf in self.leaves if leaf.dtype in (FLOAT32, FLOAT64)]
        leading = [self.tables[0].values if self.tables else floats[0], *self.params] if floats else []
        wide = any(leaf.dtype != FLOAT32 for leaf in leading)
        self.dtype = arrays.default_float() if wide else FLOAT32  #: of the results

    def run_traced(self, leaves: list[Array], lanes: tuple) -> Outcome:
        if self.dtype == FLOAT32 and (found := self.flattened()):
            raise InputError(
                f"{found} varies by less than float32 can hold, and a traced call cannot change precision. Call it "
                'outside jit and grad, shift the column, or turn on x64: jax.config.update("jax_enable_x64", True).'
            )
        recipe = self.recipe._replace(lanes=lanes)
        return self.on_devices(recipe.with_static(fallback=True) if self.program.has_fallback else recipe, leaves)

    def run_concrete(self, leaves: list[Array], lanes: tuple) -> Outcome:
        on_host = all(map(arrays.is_host_data, leaves))
        with np.errstate(all="ignore"), jax.debug_nans(False), jax.debug_infs(False), jax.disable_jit(False):
            leaves = [np.asarray(leaf) for leaf in leaves] if on_host else leaves
            if on_host and self.program.numpy and not lanes:
                outcome = self.program.function(*self.recipe.tree.unflatten(leaves), **self.static)
                return self.delivered(outcome, wide=outcome.rounding > status.EAGER_ROUNDING)
            return self.sweep(leaves, lanes) if lanes else self.single(leaves)

    def single(self, leaves: list[Array]) -> Outcome:
        """The short program if it can serve, and the fallback if it declines."""
        flattened = self.dtype == FLOAT32 and self.flattened() is not None
        if not (flattened or self.starts_in_float64()):
            outcome = self.attempt(leaves, (), self.dtype, fallback=False)
            if not self.declined(outcome, Status.BAD_WEIGHTS):
                return self.delivered(outcome, wide=False)
            self.require_finite()
        outcome = self.attempt(leaves, (), self.widest, fallback=True)
        return self.delivered(outcome, wide=flattened or arrays.to_host(outcome.rounding) > status.EAGER_ROUNDING)

    def sweep(self, leaves: list[Array], lanes: tuple) -> Outcome:
        """The lanes together in the short program, and then each that it declines in the fallback, alone."""
        spelling = self.spelling(lanes)
        sizes = padding.sizes_of(leaves, spelling)
        shape = tuple(sizes[str(level)] for level in range(len(lanes)))
        flattened = self.dtype == FLOAT32 and self.flattened() is not None
        together, pending = None, np.ones(shape, bool)
        if not (flattened or self.static.get("fallback")) or 0 in shape:
            dtype = self.widest if self.starts_in_float64() else self.dtype
            together = self.attempt(leaves, lanes, dtype, fallback=False)
            pending = self.declined(together) & (dtype == FLOAT32 or self.program.has_fallback)
        is_screened = together is not None
        for lane in map(tuple, np.argwhere(pending)):
            alone = [leaf[tuple(lane[int(a)] for a in axes if a.isdigit())] for leaf, axes in zip(leaves, spelling)]
            if is_screened and not self.is_finite(alone):
                continue
            found = self.attempt(alone, (), self.widest, fallback=True)
            if self.dtype == FLOAT32 and arrays.to_host(found.rounding) > status.TRACED_ROUNDING:
                found = status.failed(found, Status.NEEDS_X64)
            together = _with_lane(together, shape, lane, found)
        assert together is not None
        return self.delivered(together, wide=False)

    def attempt(self, leaves: list[Array], lanes: tuple, dtype: np.dtype, fallback: bool) -> Outcome:
        """One run of one form of the program, in `dtype`."""
        recipe = self.recipe._replace(lanes=lanes)
        recipe = recipe.with_static(fallback=fallback) if self.program.has_fallback else recipe
        with jax.enable_x64(dtype == FLOAT64):
            if not all(map(arrays.is_host_data, leaves)):
                return self.on_devices(recipe, leaves, dtype)
            spelling = self.spelling(lanes)
            sizes = padding.sizes_of(leaves, spelling)
            padded, work = self.padded_sizes(sizes, leaves)
            copies = [padding.pad(np.asarray(leaf), axes, padded, dtype) for leaf, axes in zip(leaves, spelling)]
            outcome = programs.executable(recipe, copies, work > _QUICK_CODE_FROM, self.require_finite)(*copies)
        results, tree = jax.tree.flatten(tuple(outcome))
        prefix = "".join(map(str, range(len(lanes))))
        spelling = padding.spell(tree, self.program.axes, Outcome._fields)
        kept = {letter: sizes[letter] for letter in padded}
        return Outcome(*tree.unflatten([padding.trim(r, prefix + axes, kept) for r, axes in zip(results, spelling)]))

    def on_devices(self, recipe: Recipe, leaves: list[Array], dtype: np.dtype | None = None) -> Outcome:
        leaves = [_for_jit(leaf, dtype or self.dtype) for leaf in leaves]
        return programs.jitted(recipe, leaves, reduces=not self.program.keeps_rows)(*leaves)

    def spelling(self, lanes: tuple) -> padding.Spelling:
        """Each leaf's axes, led by a digit for each `vmap` that it has lanes in. The outermost is 0."""
        own = padding.spell(self.recipe.tree, self.program.axes, self.program.positional)
        for depth, axes in enumerate(lanes):
            digit = str(len(lanes) - 1 - depth)
            own = tuple(letters if axis is None else digit + letters for letters, axis in zip(own, axes))
        return own

    def padded_sizes(self, sizes: Mapping[str, int], leaves: list[Array]) -> tuple[dict[str, int], float]:
        """The ladder's sizes for the lanes, rows and columns, and the work of the call."""
        padded = {letter: ladder.lanes(size) for letter, size in sizes.items() if letter.isdigit()}
        cost = self.program.cost(**self.static) * max(math.prod(padded.values()), 1)
        if "E" in sizes and any("n" in axes for name, axes in self.program.axes if name not in sparse.AXES):
            padded |= {letter: ladder.rung(max(sizes[letter], 16), 8) for letter in "nE"}
            padded |= {"d": ladder.rung(sizes["d"], 8)} if dict(self.program.axes).get("X") == "nd" else {}
            return padded, cost * 64 * sizes["E"]
        if "n" not in sizes or "E" in sizes:
            return padded, cost * max(leaf.size for leaf in leaves)
        if "d" not in sizes and self.tables:
            cost *= max(math.prod(self.tables[0].shape[1:]), 1)
        padded["n"], columns = ladder.shape(sizes["n"], sizes.get("d"), cost)
        return padded | ({"d": columns} if "d" in sizes else {}), padded["n"] * columns * cost

    @property
    def widest(self) -> np.dtype:
        return FLOAT64 if tuning.has_float64() else self.dtype

    def starts_in_float64(self) -> bool:
        return bool(self.program.float64 or self.static.get("fallback")) or (
            self.dtype == FLOAT32 and any(leaf.dtype == FLOAT64 for leaf in self.params)
        )

    def flattened(self) -> str | None:
        """A column that is learned from and that float32 would flatten, if there is one."""
        for table in self.tables:
            if table.learned and (column := tables.flattened_column(table.values, self.weights)) is not None:
                return table.where(column)
        return None

    def declined(self, outcome: Outcome, *also: Status) -> np.ndarray:
        """Where a first attempt is not the last word. In float32, bad values may be only an overflow."""
        code = arrays.to_host(outcome.status)
        if self.dtype == FLOAT64:
            return (code >= Status.SEPARATION) & self.program.has_fallback
        coarse = (code == Status.OK) & (arrays.to_host(outcome.rounding) > status.EAGER_ROUNDING)
        if not code.any():
            return coarse
        unsolved = (code >= Status.SEPARATION) & self.program.has_fallback
        return coarse | unsolved | np.isin(code, (Status.BAD_VALUES, Status.NEEDS_X64, *also))

    def delivered(self, outcome: Outcome, wide: bool) -> Outcome:
        """The results as JAX arrays in the call's precision, or in float64 if they are `wide`."""
        results, tree = jax.tree.flatten(outcome.value)
        if self.dtype == FLOAT32 and any(result.dtype == FLOAT64 for result in results):
            results = [arrays.to_host(result) if result.dtype == FLOAT64 else result for result in results]
            results = results if wide else _narrowed(results)
        return outcome._replace(value=tree.unflatten(arrays.to_device(results)))

    def is_finite(self, leaves: list[Array]) -> bool:
        """Whether one lane's tables are finite in the rows that have weight."""
        lane = [
            dataclasses.replace(given, values=leaf) if isinstance(given, Table) else leaf
            for given, leaf in zip(self.given, self.outline.flatten_up_to(self.recipe.tree.unflatten(leaves)))
        ]
        try:
            _Call(self.program, lane, self.outline, self.static).name_bad_values()
        except InputError:
            return False
        return True

    def require_finite(self) -> None:
        """Name a value that is not finite. Programs find those themselves, so this runs only if it saves time."""
        if self.program.numpy or arrays.is_traced(self.leaves):
            return
        self.name_bad_values()

    def name_bad_values(self) -> None:
        if any(arrays.is_readable(leaf) and np.isnan(leaf).any() for leaf in self.params):
            raise InputError("params hold NaN: they come from a fit that failed. jaxlin.check(info) says why.")
        for table in self.tables:
            tables.require_finite(table, self.weights)

    def report(self, code: Status) -> None:
        """Raise or warn for the status of an eager call."""
        if code == Status.OK:
            return
        if code == Status.NO_CONVERGENCE and self.static.get("allow_unconverged"):
            errors.warn("The fit did not converge, and these params are the last iterate. Raise max_iter or tol.")
            return
        if code in (Status.BAD_VALUES, Status.BAD_LABELS):
            self.name_bad_values()
        status.require_ok(np.asarray(code))


def _for_jit(leaf: Array, dtype: np.dtype) -> Array:
    """A leaf in `dtype`, which the caller can no longer change."""
    dtype = dtype if leaf.dtype in (FLOAT32, FLOAT64) else leaf.dtype
    if isinstance(leaf, jax.Array):
        return leaf if leaf.dtype == dtype and not leaf.weak_type else jnp.asarray(leaf, dtype)
    if leaf.ndim == 1 and leaf.size and leaf.strides == (0,):  # As a constant, it would be written into the program.
        return jnp.full(leaf.shape, leaf[0], dtype)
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

"""Compiling a function: for this machine, with the store behind it, or as part of the caller's own program."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import numpy as np
from jax.sharding import PartitionSpec

from jaxlin._core import store, tuning
from jaxlin._core.padding import Lanes, Plan
from jaxlin._core.status import Outcome
from jaxlin._core.types import Array, TreeDef

P = ParamSpec("P")
R = TypeVar("R")

#: How many programs of each kind stay in memory. XLA maps each CPU kernel apart, a program has up to several hundred,
#: and Linux allows a process 65,530 mappings.
MOST_PROGRAMS = 32

_LIGHT_WORK, _HEAVY_WORK = 1 << 20, 1 << 25
_SHORT_SUM = 4096  # A float32 sum of up to this many terms is accurate in any order.


class Recipe(NamedTuple):
    """A function with its static arguments, as a function of the leaves of its other arguments."""

    function: Callable[..., Outcome]
    static: tuple[tuple[str, object], ...]
    tree: TreeDef
    lanes: Lanes = ()

    def build(self) -> Callable[..., Outcome]:
        """A new function, so that JAX's own caches let go of its program when we do."""

        def run(*leaves: Array) -> Outcome:
            return self.function(*self.tree.unflatten(leaves), **dict(self.static))

        run.__name__ = self.function.__name__.lstrip("_")
        for axes in self.lanes:
            run = jax.vmap(run, axes)
        return precise(run)


def precise(function: Callable[P, R]) -> Callable[P, R]:
    """Trace `function` with full-precision products, which only CPUs default to.

    A derivative or batching rule needs this itself, since JAX may trace it after the program has returned.
    """

    @functools.wraps(function)
    def traced(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.default_matmul_precision("default" if tuning.compiling_for_cpu.value else "highest"):
            return function(*args, **kwargs)

    return traced


def executable(
    recipe: Recipe, leaves: list[np.ndarray], plan: Plan, before_compiling: Callable[[], None]
) -> jax.stages.Compiled:
    """The program for host arrays of these shapes: from memory, from the store, or else compiled now."""
    shapes = plan.shapes, tuple([leaf.dtype for leaf in leaves])
    slot = _slot(recipe, shapes, jax.enable_x64.value, jax.default_device.value)
    if not slot:
        before_compiling()
        (device,) = jax.device_put(np.int32(0)).devices()
        path = store.entry((recipe._replace(tree=str(recipe.tree)), shapes), device)  # type: ignore[arg-type]
        program = path and store.load(path, device)
        if not program:
            program = _compile(recipe, leaves, device.platform == "cpu", plan)
            if path:
                store.save(path, program)
        slot.append(program)
    return slot[0]


def jitted(recipe: Recipe, leaves: list[Array], reduces: bool) -> Callable[..., Outcome]:
    """The program for tracers and for arrays on devices. On a mesh, every device gets a result that `reduces` rows."""
    kinds = tuple(map(jax.typeof, leaves))
    mesh = next((kind.sharding.mesh for kind in kinds if kind.sharding.mesh.explicit_axes), None)
    return _jitted(recipe, kinds, mesh if reduces else None)


@functools.lru_cache(MOST_PROGRAMS)
def _slot(*key: object) -> list[jax.stages.Compiled]:
    return []


@functools.lru_cache(MOST_PROGRAMS)
def _jitted(recipe: Recipe, _: object, mesh: jax.sharding.AbstractMesh | None) -> Callable[..., Outcome]:
    if mesh is None:
        return jax.jit(recipe.build())

    def partitioned(*leaves: Array) -> Outcome:
        with jax.sharding.use_abstract_mesh(mesh):
            axes, everywhere = mesh.explicit_axes, PartitionSpec()
            return jax.sharding.auto_axes(recipe.build(), axes=axes, out_sharding=everywhere)(*leaves)

    return jax.jit(partitioned)


def _compile(recipe: Recipe, leaves: list[np.ndarray], for_cpu: bool, plan: Plan) -> jax.stages.Compiled:
    options: dict[str, Any] = {}
    if for_cpu and plan.work < _HEAVY_WORK and jax.__version_info__ < (0, 11):
        # XLA's older code generator takes little over half the time, but its exponentials are slow.
        options["xla_cpu_use_fusion_emitters"] = False
    if for_cpu and plan.work < _LIGHT_WORK and plan.rows <= _SHORT_SUM:
        # These passes take a fifth of the time, and gain nothing on so few rows.
        options["xla_disable_hlo_passes"] = "tree_reduction_rewriter,while-loop-invariant-code-motion"
        options["xla_backend_optimization_level"] = 1
    with tuning.compiling_for_cpu(for_cpu):
        return jax.jit(recipe.build(), keep_unused=True).lower(*leaves).compile(options)

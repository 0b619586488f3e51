"""How the library's programs are compiled: at full precision, and on any mesh."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
from jax.sharding import PartitionSpec

P = ParamSpec("P")
R = TypeVar("R")


def precise(function: Callable[P, R]) -> Callable[P, R]:
    """Trace `function` with full-precision products, which GPUs and TPUs do not default to.

    A derivative rule needs this itself, since JAX traces it after the compiled function has returned.
    """

    @functools.wraps(function)
    def traced(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return traced


def compiled_rowwise(function: Callable[..., R]) -> Callable[..., R]:
    """`jax.jit` for a function whose results have X's rows, and so X's sharding.

    Positional arguments are traced and keyword-only arguments are static.
    """
    parameters = inspect.signature(function).parameters.values()
    return jax.jit(
        precise(function), static_argnames=[p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    )


def compiled(function: Callable[..., R]) -> Callable[..., R]:
    """The same for a function that reduces over rows: on a mesh, every device gets its results."""

    @functools.wraps(function)
    def partitioned(*args: Any, **static: Any) -> R:
        meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(args))
        mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
        if mesh is None:
            return function(*args, **static)
        with jax.sharding.use_abstract_mesh(mesh):
            automatic = jax.sharding.auto_axes(
                functools.partial(function, **static), axes=mesh.explicit_axes, out_sharding=PartitionSpec()
            )
            return automatic(*args)

    return compiled_rowwise(partitioned)

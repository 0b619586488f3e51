"""How the library's programs are compiled: at full precision, and on any mesh."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import jax
from jax.sharding import PartitionSpec

P = ParamSpec("P")
R = TypeVar("R")

_PROGRAMS: list[Any] = []
_TRACED: list[Any] = []  # since the programs were last forgotten
_MAPPINGS = Path("/proc/self/maps")
_MOST_MAPPINGS = 40_000


def precise(function: Callable[P, R]) -> Callable[P, R]:
    """Trace `function` with full-precision products, which GPUs and TPUs do not default to.

    A derivative or batching rule needs this itself, since JAX traces it after the compiled function has returned.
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
    program = jax.jit(precise(function), static_argnames=[p.name for p in parameters if p.kind is p.KEYWORD_ONLY])
    _PROGRAMS.append(program)
    return program


def compiled(function: Callable[..., R]) -> Callable[..., R]:
    """The same for a function that reduces over rows: on a mesh, every device gets its results."""

    @functools.wraps(function)
    def partitioned(*args: Any, **static: Any) -> R:
        _TRACED.append(function)
        if len(_TRACED) > 10 and _MAPPINGS.exists() and _MAPPINGS.read_bytes().count(b"\n") > _MOST_MAPPINGS:
            raise _Crowded
        meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(args))
        mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
        if mesh is None:
            return function(*args, **static)
        with jax.sharding.use_abstract_mesh(mesh):
            automatic = jax.sharding.auto_axes(
                functools.partial(function, **static), axes=mesh.explicit_axes, out_sharding=PartitionSpec()
            )
            return automatic(*args)

    program = compiled_rowwise(partitioned)

    @functools.wraps(function)
    def call(*args: Any, **static: Any) -> R:
        try:
            return program(*args, **static)
        except _Crowded:
            _TRACED.clear()
            for each in _PROGRAMS:
                each.clear_cache()
        return program(*args, **static)

    return call


class _Crowded(Exception):
    """It is time to forget the library's programs, before they crash the process.

    XLA maps each CPU kernel into memory apart, a fit has hundreds, and Linux allows 65,530 mappings. So a
    process that fits about a hundred different shapes would otherwise die in the compiler.
    """

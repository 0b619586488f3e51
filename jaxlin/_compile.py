"""How the library's programs are compiled: at full precision, and on any mesh."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import jax
from jax.extend.backend import backends
from jax.extend.core import get_opaque_trace_state
from jax.sharding import PartitionSpec

P = ParamSpec("P")
R = TypeVar("R")

_PROGRAMS: list[Any] = []
_TRACED: list[Any] = []  # since the programs were last forgotten
_MAPPINGS = Path("/proc/self/maps")
_MOST_MAPPINGS = 40_000

_FOR_CPU = jax.make_user_context(False)
# JAX 0.10 still has XLA's older code generator, which compiles in little over half the time. Its code is as fast,
# except for the exponentials of a softmax pass.
_CPU_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}

with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


def is_eager() -> bool:
    """Whether no `jit`, `vmap` or `grad` is tracing the caller."""
    return get_opaque_trace_state() == _UNTRACED


def is_for_cpu() -> bool:
    """Whether the code being traced is sure to run on a CPU."""
    return _FOR_CPU.value


def precise(function: Callable[P, R]) -> Callable[P, R]:
    """Trace `function` with full-precision products, which only CPUs default to.

    Asked for them all the same, a CPU under JAX 0.12 adds up a matrix times one vector in strict order, which is ten
    times slower and less accurate.

    A derivative or batching rule needs this itself, since JAX traces it after the compiled function has returned.
    """

    @functools.wraps(function)
    def traced(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.default_matmul_precision("default" if is_for_cpu() else "highest"):
            return function(*args, **kwargs)

    return traced


def compiled_rowwise(function: Callable[..., R]) -> Callable[..., R]:
    """`jax.jit` for a function whose results have X's rows, and so X's sharding.

    Positional arguments are traced and keyword-only arguments are static. An eager call with only CPUs to run on
    gets a program of its own. Any other may become part of the caller's program, for any device.
    """

    @functools.wraps(function)
    def for_cpu(*args: Any, **static: Any) -> R:
        with _FOR_CPU(True):
            return precise(function)(*args, **static)

    names = [p.name for p in inspect.signature(function).parameters.values() if p.kind is p.KEYWORD_ONLY]
    anywhere = jax.jit(precise(function), static_argnames=names)
    on_cpu = jax.jit(for_cpu, static_argnames=names, compiler_options=_CPU_OPTIONS)
    _PROGRAMS.extend([anywhere, on_cpu])

    @functools.wraps(function)
    def call(*args: Any, **static: Any) -> R:
        return (on_cpu if is_eager() and backends().keys() == {"cpu"} else anywhere)(*args, **static)

    return call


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

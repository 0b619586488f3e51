"""Compiling a fit's fallbacks only once some data needs them.

Most of a fit's program is for hard data, and most of a first call is compilation. So an eager fit first runs a
hasty program, which is the same function traced without its fallbacks. That may fail for no good reason, but it
never succeeds wrongly. Under `jit` or `vmap` nobody could react to its failure, so the whole program runs.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from jaxlin._compile import compiled, is_eager
from jaxlin._convert import to_host

R = TypeVar("R", bound=tuple)

_HASTY = jax.make_user_context(False)


def is_hasty() -> bool:
    """Whether the code being traced should fail where it would otherwise fall back."""
    return _HASTY.value


def compiled_fit(function: Callable[..., R]) -> Callable[..., R]:
    """`compiled`, for a function that returns (result, info, ...), with a hasty first try."""
    program = compiled(function)
    hard: set[tuple] = set()  # The kinds of call whose whole program exists, and so is the quicker one.

    @functools.wraps(function)
    def call(*args: Any, **static: Any) -> R:
        if is_eager():
            kind = *static.values(), *((leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(args))
            if kind not in hard:
                with _HASTY(True):
                    outcome = program(*args, **static)
                if not to_host(outcome[1].status):
                    return outcome
                hard.add(kind)
        return program(*args, **static)

    return call

"""Every threshold that only sets the speed, with a column for each kind of platform.

The CPU's values are measured. The accelerator's follow from how those devices work, and have not been timed: each
turn of a loop is a launch from the host, and large products are nearly free.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax

T = TypeVar("T")


class Tuning(NamedTuple):
    """Sizes count array elements, unless they say otherwise."""

    block: int  #: a block of rows, which on a CPU stays in cache with its temporaries
    gram_rows: int  #: the fewest rows in a block for which a Gram product outweighs adding it up
    split_gram_from: int  #: the fewest columns for which a Gram product gains from its symmetry
    rows_on_left_from: int  #: the smallest X that is put on the left of a product, where XLA does not repack it
    lanes: int  #: the working memory of the lanes of a `vmap` that run together
    lanes_in_turn: bool  #: whether a path's lanes run one by one, each from the answer of the one before
    splits_in_turn: int  #: the smallest table for which a pipeline is cross-validated one split at a time
    exact_hessian: float  #: the multiplications in a Hessian that is too cheap to be worth avoiding
    eliminate_up_to: int  #: the most unknowns for which a system is solved by a loop, rather than by LAPACK
    in_place_from: int  #: the fewest columns for which a pass reads X uncentred, rather than in centred blocks
    sweep_in_place_from: int  #: the same under `vmap`
    probe_from: int  #: the fewest columns for which correlations are probed before they are measured
    pls_small: int  #: up to this size, PLS's accurate product costs no more than its quick ones
    pls_gram_columns: int  #: up to this many columns for each component, PLS gains from forming XᵀX
    pls_on_host_from: int  #: the smallest table for which that is quicker in NumPy
    iterate_from: int  #: the fewest rows and columns, in blocks of vectors, for which PCA first iterates on X itself
    unthreaded_eigh: int  #: on a larger matrix, LAPACK's `eigh` wakes threads that then spin against XLA's
    covariance_on_host: bool  #: whether an eager call forms the covariance of tall host data in NumPy
    whiten_on_host: int  #: the largest table that ICA whitens so too; BLAS's threads would slow a longer search


CPU = Tuning(
    block=1 << 19,
    gram_rows=2048,
    split_gram_from=320,
    rows_on_left_from=1 << 19,
    lanes=1 << 20,
    lanes_in_turn=True,
    splits_in_turn=1 << 15,
    exact_hessian=5e6,
    eliminate_up_to=48,
    in_place_from=48,
    sweep_in_place_from=256,
    probe_from=200,
    pls_small=1 << 16,
    pls_gram_columns=25,
    pls_on_host_from=1 << 19,
    iterate_from=16,
    unthreaded_eigh=64,
    covariance_on_host=True,
    whiten_on_host=1 << 17,
)
ACCELERATOR = Tuning(
    block=1 << 40,
    gram_rows=2048,
    split_gram_from=1 << 30,
    rows_on_left_from=1 << 40,
    lanes=1 << 30,
    lanes_in_turn=False,
    splits_in_turn=1 << 40,
    exact_hessian=1e9,
    eliminate_up_to=0,
    in_place_from=0,
    sweep_in_place_from=0,
    probe_from=4000,
    pls_small=1 << 20,
    pls_gram_columns=100,
    pls_on_host_from=1 << 40,
    iterate_from=128,
    unthreaded_eigh=512,
    covariance_on_host=False,
    whiten_on_host=0,
)

#: True while tracing a program that is compiled for this machine's CPU and for nothing else.
compiling_for_cpu = jax.make_user_context(False)


def current() -> Tuning:
    """The column for JAX's default backend. It chooses between algorithms."""
    return CPU if jax.default_backend() == "cpu" else ACCELERATOR


def by_platform(build: Callable[[Tuning], T]) -> T:
    """`build` with the column of whichever platform the program is lowered for. It chooses how loops are laid out."""
    if compiling_for_cpu.value or current() is ACCELERATOR:
        return build(current())
    return jax.lax.platform_dependent(cpu=lambda: build(CPU), default=lambda: build(ACCELERATOR))


def has_float64() -> bool:
    """Whether the default backend computes in float64. TPUs only emulate it."""
    return jax.default_backend() != "tpu"

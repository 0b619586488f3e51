"""The stability of independent components over repeated runs, as in ICASSO (Himberg, Hyvärinen and Esposito 2004)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin._core import arguments
from jaxlin._core.call import program
from jaxlin._core.status import Outcome, Status
from jaxlin._core.types import Params
from jaxlin._numerics import linalg
from jaxlin._solvers import reduction


class Stability(NamedTuple):
    """How reliably each source is found again.

    Attributes
    ----------
    score : shape (k,)
        ICASSO's index: the mean absolute correlation among a source's estimates, less that between them and the
        estimates of the other sources. Near 1 it is stable.
    similarity : shape (n_runs, k)
        The absolute correlation of each source with its match in each run, or NaN where a run failed.
    """

    score: jax.Array
    similarity: jax.Array


def correlations(reference: Params, unmixing: jax.Array) -> jax.Array:
    """The correlations (k, r) of the sources of `unmixing` with those of `reference`, within the reference's space."""
    products = unmixing @ reference["mixing"]
    return products / jnp.maximum(linalg.length(products), jnp.finfo(products.dtype).tiny)[:, None]


@program()
def draw(X: jax.Array, weights: jax.Array, seed: jax.Array, *, n_runs: int, resample: bool) -> Outcome[tuple]:
    """The seeds (n_runs, 2) of the starts, and the weights: (n_runs, n) if they `resample` the rows."""
    starts, resamples = jax.random.split(arguments.key_of(seed))
    if resample:  # A row that stands for w rows gets the sum of w exponential weights.
        weights = jnp.where(weights[None] > 0, jax.random.gamma(resamples, weights, (n_runs, len(X)), X.dtype), 0)
    return Outcome((jax.random.bits(starts, (n_runs, 2), jnp.uint32), weights))


@program()
def score(params: Params, unmixings: jax.Array, codes: jax.Array) -> Outcome[Stability]:
    """The stability of `params`, from each run's unmixing (n_runs, k, d) and status."""

    def matched(unmixing: jax.Array) -> jax.Array:
        estimates = correlations(params, unmixing)
        return estimates[reduction.match(estimates)[0]]

    ok, runs = codes == Status.OK, jax.vmap(matched)(unmixings)
    estimates = jnp.concatenate([correlations(params, params["unmixing"])[None], jnp.where(ok[:, None, None], runs, 0)])
    # The mean absolute correlation between the estimates of source i and those of source j.
    sums = jax.lax.map(lambda run: jnp.abs(jnp.einsum("ia,rja->rij", run, estimates)).sum(0), estimates).sum(0)
    real, count = (params["unmixing"] != 0).any(1).astype(sums.dtype), 1 + ok.sum().astype(sums.dtype)
    within = (jnp.diagonal(sums) - count * real) / (count * (count - 1))
    between = (sums.sum(1) - jnp.diagonal(sums)) / (count**2 * jnp.maximum(real.sum() - 1, 1))
    similarity = jnp.abs(jnp.diagonal(runs, axis1=1, axis2=2))
    return Outcome(Stability(within - between, similarity), jnp.where(ok.any(), 0, codes[0]))

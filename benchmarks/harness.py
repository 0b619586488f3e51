"""How every benchmark is timed: alternately with its peers, in one process, until the result is ready."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

PAUSE = 0.12  # Idle BLAS threads spin for a moment, and would slow whatever runs next.


@dataclass
class Case:
    """One row of a table. `ours()` does the whole job; `peers(our result)` names others that do the same."""

    work: str
    data: str
    ours: Callable
    peers: Callable[[object], dict[str, Callable]]


def seconds(function, at_least=0.0):
    """The median time of one call, over as many as fit into `at_least` seconds."""
    times = []
    while not times or sum(times) < at_least:
        start = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def paused(function):
    time.sleep(PAUSE)
    return seconds(function, 0.1)


def measure(case, rounds=3):
    """Our warm time, the fastest peer with its time, and the median of the rounds' ratios."""
    peers = case.peers(case.ours())
    screened = {name: paused(peer) for name, peer in peers.items()}
    peer = min(screened, key=screened.get)
    rounds = 1 if screened[peer] > 1 else rounds
    ours, theirs = np.transpose([(paused(case.ours), paused(peers[peer])) for _ in range(rounds)])
    return {
        "work": case.work,
        "data": case.data,
        "ours": np.median(ours),
        "peer": peer,
        "theirs": np.median(theirs),
        "ratio": np.median(theirs / ours),
    }


def ratio_text(ratio):
    """A ratio for a table, in bold if it is a loss."""
    return f"{ratio:.2f}" if ratio >= 1 else f"**{ratio:.2f}**"


def features(n, d, dtype, correlated, seed=0):
    """Gaussian columns: independent, or sharing a few factors with decaying strengths."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d), dtype=np.float32)
    if correlated:
        k = min(d, 20)
        loadings = rng.standard_normal((k, d)) * 0.8 ** np.arange(k)[:, None]
        X = 0.3 * X + 0.6 * rng.standard_normal((n, k), dtype=np.float32) @ loadings.astype(np.float32)
    return X.astype(dtype, copy=False)


def describe(shape, correlated):
    return "×".join(map(str, shape)) + (" correlated" if correlated else " independent")


def calibrate(candidates, accurate, tolerances):
    """For each `name: make(tol)`, the job at the loosest tolerance whose result is `accurate`.

    A candidate is dropped once a run of it takes twice as long as an accurate run of another.
    """

    def expire(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, expire)
    peers, limit = {}, 0
    for name, make in candidates.items():
        for tol in tolerances:
            job, start = make(tol), time.perf_counter()
            try:
                signal.setitimer(signal.ITIMER_REAL, limit)
                result = job()
            except (TimeoutError, SystemError, ValueError, ArithmeticError):  # numba wraps the first in the second.
                break
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
            allowance = 2 * (time.perf_counter() - start) + 0.3
            if accurate(result):
                peers[name], limit = job, min(limit or np.inf, allowance)
                break
    return peers


def regression(n, d, dtype, correlated):
    """Columns, and a target that is linear in them, with noise."""
    X, rng = features(n, d, dtype, correlated), np.random.default_rng(1)
    signal = X @ rng.standard_normal(d).astype(dtype)
    return X, (signal / signal.std() + 0.3 * rng.standard_normal(n)).astype(dtype)


def mixture(n, d, dtype):
    """Mixtures of as many Laplace as uniform sources, and their mixing matrix."""
    rng = np.random.default_rng(0)
    mixing = rng.standard_normal((d, d))
    return (np.c_[rng.laplace(size=(n, d // 2)), rng.uniform(-1, 1, (n, d - d // 2))] @ mixing.T).astype(dtype), mixing


def against(function, *arguments):
    """A case's `peers`, when one function at its defaults is the only one."""
    return lambda _: {getattr(function, "func", function).__module__.partition(".")[0]: partial(function, *arguments)}

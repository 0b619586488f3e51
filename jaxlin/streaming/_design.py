"""Streamed rows as a `Design`. Each sum is a pass over the source, so the solver's control flow runs on the host."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn

import jax
import numpy as np

from jaxlin._core import arrays
from jaxlin._core.call import program
from jaxlin._core.status import Outcome
from jaxlin._core.types import Array, PyTree
from jaxlin._numerics import design
from jaxlin._solvers.glm.family import Family
from jaxlin._solvers.glm.objective import Objective
from jaxlin._solvers.glm.problem import Targets, reweighted
from jaxlin.streaming._source import Batch, Reader
from jaxlin.streaming._totals import Totals


class Stream(NamedTuple):
    """A source of labelled rows, and what its first pass found."""

    reader: Reader
    totals: Totals
    family: Family
    class_share: np.ndarray  #: (K,) the share that a row of weight 1 has in each class

    def blocks(self) -> Iterator[Batch]:
        """The batches, cut or padded to one length so that one program serves them all."""
        length = 0
        for batch in self.reader:
            length = length or max(len(batch.X), 256)
            for start in range(0, len(batch.X), length):
                parts = [part[start : start + length] for part in batch if part is not None]
                yield Batch(
                    *(p if len(p) == length else arrays.padded_copy(p, (length, *p.shape[1:]), p.dtype) for p in parts)
                )


@dataclasses.dataclass(frozen=True)
class StreamedRows(design.Design):
    """A design whose X is a `Stream`. The shares and the targets come with each block."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.totals.n_rows, self.X.totals.width

    def matmul(self, vectors: jax.Array) -> NoReturn:
        raise NotImplementedError("Only a block of streamed rows has products.")

    def rmatmul(self, values: jax.Array) -> NoReturn:
        self.matmul(values)

    def sum_blocks(
        self, term: Callable[..., PyTree], *args: PyTree, rows: int = 32, stride: int = 1, largest: bool = False
    ) -> PyTree:
        # An objective's family is code, which the store can identify only among the static arguments.
        plain = tuple(vars(arg) | {"family": None} if isinstance(arg, Objective) else arg for arg in args)
        fixed = jax.tree.map(arrays.to_host, (self.centre, self.scale, self.X.class_share, plain))
        sums = None
        for block in self.X.blocks():
            part = _block_sum(
                *fixed, *block, term=term, family=self.X.family, rows=rows, stride=stride, largest=largest
            )
            part = jax.tree.map(lambda array: np.asarray(array, np.float64), part)
            sums = part if sums is None else jax.tree.map(np.maximum if largest else np.add, sums, part)
        return self._to_device(sums)

    def column_sums(self, full: bool) -> tuple[jax.Array, jax.Array]:
        """From the first pass. It knew no class weights, but these sums only precondition."""
        centre, scale = np.asarray(self.centre, np.float64), np.asarray(self.scale, np.float64)
        mean, root = (self.X.totals.mean - centre) / scale, self.X.totals.root / scale
        return self._to_device((mean, root.T @ root + np.outer(mean, mean) if full else (root**2).sum(0) + mean**2))

    def gram(self, stride: int = 1) -> jax.Array:
        return self.column_sums(full=True)[1]

    def otherwise(self, done: Array, result: PyTree, alternative: Callable[[], PyTree]) -> PyTree:
        return result if done else alternative()

    def few_at_once(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        return function(self, *args)

    def in_turn(self, function: Callable[..., PyTree], blank: PyTree, workspace: int, *args: PyTree) -> PyTree:
        return function(jax.tree.map(np.zeros_like, blank), self, *args)

    def iterate(self, step: Callable, state: PyTree, tol: Array, max_iter: Array, run: Array = True) -> PyTree:
        n_iter, error = 0, np.inf if run else np.nan
        while error >= float(tol) and n_iter < int(max_iter):
            state, found = step(state)
            n_iter, error = n_iter + 1, float(found)
        return state, *jax.device_put((np.int32(n_iter), np.bool_(error < float(tol))))

    def _to_device(self, tree: PyTree) -> PyTree:
        with np.errstate(over="ignore"):
            return jax.device_put(jax.tree.map(lambda array: np.asarray(array, self.dtype), tree))


@program({"X": "n", "y": "n", "weights": "n"}, cost=lambda family, **_: family.n_logits)
def _block_sum(
    centre: jax.Array,
    scale: jax.Array,
    class_share: jax.Array,
    plain: tuple,
    X: jax.Array,
    y: jax.Array,
    weights: jax.Array,
    *,
    term: Callable[..., PyTree],
    family: Family,
    rows: int,
    stride: int,
    largest: bool,
) -> Outcome[PyTree]:
    """One block's part of a sum, in the precision of `centre`."""
    args = (dataclasses.replace(Objective(**arg), family=family) if isinstance(arg, dict) else arg for arg in plain)
    y = design.present(weights, y[:, 0] if y.shape[1:] == (1,) else y)
    share, y = reweighted(weights, y, class_share, family)
    block = design.Dense(X, share, centre, scale, Targets(y, None))
    return Outcome(block.sum_blocks(term, *args, rows=rows, stride=stride, largest=largest))

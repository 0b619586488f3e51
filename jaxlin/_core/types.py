"""Type names shared by every module.

Shapes are written with n rows, d columns, k components, m targets and K classes.
"""

from typing import Any, Protocol, TypeAlias

import jax

#: A model's parameters: a flat dict of floating-point arrays.
Params: TypeAlias = dict[str, jax.Array]

#: What users may pass as data: a JAX or NumPy array, a list, or a table or column of pandas, polars or Arrow.
Data: TypeAlias = Any

#: A NumPy array, a JAX array or a tracer, in code that serves all three.
Array: TypeAlias = Any

#: Any nesting of containers and arrays.
PyTree: TypeAlias = Any

#: The structure of a pytree. JAX's own class is unknown to type checkers.
TreeDef: TypeAlias = Any

#: The state of an optax optimizer.
OptState: TypeAlias = PyTree


class Optimizer(Protocol):
    """An optax optimizer. optax itself is imported on first use, which keeps `import jaxlin` quick."""

    def init(self, params: Params) -> OptState: ...

    def update(self, updates: Params, state: OptState, params: Params | None = None) -> tuple[Params, OptState]: ...

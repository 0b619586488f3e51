"""Type names shared by every module.

Shapes are written with n rows, d columns, k components, m targets and K classes.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

import jax

if TYPE_CHECKING:
    import optax

#: A model's parameters: a flat dict of floating-point arrays.
Params: TypeAlias = dict[str, jax.Array]

#: What users may pass as data: a JAX or NumPy array, a list, or a table or column of pandas, polars or Arrow.
Data: TypeAlias = Any

#: A NumPy array, a JAX array or a tracer, in code that serves all three.
Array: TypeAlias = Any

#: Any nesting of containers and arrays.
PyTree: TypeAlias = Any

#: optax is imported on first use, which keeps `import jaxlin` quick.
Optimizer: TypeAlias = "optax.GradientTransformation"
OptState: TypeAlias = "optax.OptState"

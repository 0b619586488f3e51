"""Type names shared by every module.

Shapes are written with n rows, d columns, k components, m targets and K classes.
"""

from typing import Any, TypeAlias

import jax

#: A model's parameters: a flat dict of floating-point arrays.
Params: TypeAlias = dict[str, jax.Array]

#: What users may pass as data: a JAX or NumPy array, a list, or a pandas or polars table or column.
Data: TypeAlias = Any

#: Converted input on its way into a compiled function: a NumPy array, a JAX array or a tracer.
Converted: TypeAlias = Any

#: An optax optimizer and its state. optax is imported on first use, to keep `import jaxlin` quick.
Optimizer: TypeAlias = Any
OptState: TypeAlias = Any

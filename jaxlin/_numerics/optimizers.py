"""The step that every `grad_step` takes."""

from collections.abc import Callable

import jax

from jaxlin._core import names
from jaxlin._core.types import Optimizer, OptState, Params


def descend(
    loss: Callable[[Params], jax.Array], params: Params, opt_state: OptState, optimizer: Optimizer
) -> tuple[Params, OptState, jax.Array, Params]:
    """One step of an optax optimizer. Returns the new params and state, and the old loss and gradient."""
    import optax

    value, grad = jax.value_and_grad(loss)(params)
    updates, opt_state = optax.with_extra_args_support(optimizer).update(
        grad, opt_state, params, value=value, grad=grad, value_fn=loss
    )
    return optax.apply_updates(params, updates), opt_state, value, grad


def keeping_names(
    step: Callable[..., tuple[Params, OptState, jax.Array]],
    params: Params,
    opt_state: OptState,
    *args: object,
    **static: object,
) -> tuple[Params, OptState, jax.Array]:
    """Call a `grad_step` program on plain params and a plain state, and give both their column names back."""

    def is_named(node: object) -> bool:
        return isinstance(node, names.Named)

    plain = jax.tree.map(lambda node: dict(node) if is_named(node) else node, opt_state, is_leaf=is_named)
    moved, state, loss = step(dict(params), plain, *args, **static)
    if any(map(is_named, jax.tree.leaves(opt_state, is_leaf=is_named))):
        state = jax.tree.unflatten(jax.tree.structure(opt_state), jax.tree.leaves(state))
    return names.with_columns(moved, names.columns_of(params)), state, loss

"""The step that every `grad_step` takes."""

from collections.abc import Callable

import jax

from jaxlin._core.types import Optimizer, OptState, Params


def descend(
    loss: Callable[[Params], jax.Array], params: Params, opt_state: OptState, optimizer: Optimizer
) -> tuple[Params, OptState, jax.Array, Params]:
    """One step of an optax optimizer. Returns the new params and state, and the old loss and gradient."""
    import optax

    value, grad = jax.value_and_grad(loss)(params)
    updates, opt_state = optax.with_extra_args_support(optimizer).update(
        grad, opt_state, params, value=value, grad=grad, value_fn=loss, obj_fn=loss
    )
    return optax.apply_updates(params, updates), opt_state, value, grad

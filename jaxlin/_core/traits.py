"""What a model declares about itself, as `TRAITS` in its module, so that workflows need not guess."""

from typing import Literal, NamedTuple


class Traits(NamedTuple):
    """A model, as pipelines, cross-validation and the bootstrap see it."""

    #: What `fit` takes after X: class labels, quantities, or nothing.
    target: Literal["labels", "values"] | None = None
    #: The name in `jaxlin.metrics` of its default score. Without one, it is scored by its own `loss`.
    metric: str | None = None
    #: The function whose results rank the classes.
    ranks_by: str | None = None
    #: Whether `transform` gives logits.
    logits: bool = False
    #: The options that are traced numbers, even when they are written as whole numbers.
    numbers: tuple[str, ...] = ()
    #: The options whose larger values give a simpler model.
    penalties: tuple[str, ...] = ()
    #: The options whose smaller values give a simpler model.
    sizes: tuple[str, ...] = ()
    #: The count for which one fit serves every smaller value, through `truncate`.
    nested: str | None = None
    #: The options that hold a value for each row.
    per_row: tuple[str, ...] = ()
    #: Whether `transform` only codes, fills or scales columns, so that its results still have names.
    keeps_columns: bool = False
    #: Whether X may have gaps.
    takes_gaps: bool = False
    #: Whether it reads the raw table, on the host. Workflows fit such a step once, ahead of their folds or resamples.
    reads_text: bool = False

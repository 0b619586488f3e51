"""The few shapes that host data is padded to, so that a new size rarely means a new program.

Rungs lie far apart where a call is cheap anyway, and close together where padding would cost time.
"""

_FREE = 1 << 15  # Up to this much work, a call's fixed costs hide the padding.
_CHEAP = 1 << 19
_FEWEST_COLUMNS = 16

SPARSE_COST = 64  #: of a stored entry, relative to an element of a dense X


def shape(n: int, d: int | None, cost: float) -> tuple[int, int]:
    """The padded rows and columns, for a program that does `cost` units of work on each of n × d elements.

    With d None, the columns are left alone and `cost` is that of a whole row.
    """
    work = n * (d or 1) * cost
    if work > _CHEAP:
        return rung(n, 8), rung(d or 1, 16)
    if work > _FREE:
        return rung(n, 4), rung(d or 1, 4, least_step=8)
    # One short of a rung, the columns and an intercept fill whole vector registers.
    columns = 1 if d is None else _FEWEST_COLUMNS if d <= _FEWEST_COLUMNS else rung(d + 1, 2) - 1
    return rung(max(n, int(_FREE / (rung(columns, 2) * cost))), 2), columns


def lanes(count: int) -> int:
    """The padded number of lanes of a `vmap`."""
    return rung(count, 4 if count <= 64 else 8)


def rung(size: int, per_octave: int, least_step: int = 1) -> int:
    """The next size up, on a ladder with that many rungs between two powers of 2."""
    step = max((1 << max(size.bit_length() - 1, 0)) // per_octave, least_step)
    return -(-size // step) * step

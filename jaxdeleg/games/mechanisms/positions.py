"""Position auctions in which the slots compete for one reader's attention."""

import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from jaxdeleg.checks import check_choice, check_shape, check_size
from jaxdeleg.games.mechanisms.audit import Misreport, best_misreport
from jaxdeleg.numerics.precision import first_best, tie_tolerance
from jaxdeleg.numerics.solving import Numbers, matmul, solver
from jaxdeleg.numerics.status import all_finite, status_of

MAX_ENTRIES = 10_000_000
"""Assignments times bidders times slots."""

VirtualValue = Callable[[Array], Array]


class Placement(struct.PyTreeNode):
    """Who is shown where. Payments and welfare are expected values for one showing."""

    assignment: Int[Array, " slot"]  # A bidder, or -1 for an empty slot.
    chances: Float[Array, " bidder"]
    payments: Float[Array, " bidder"]
    welfare: Float[Array, ""]
    status: Int[Array, ""]


@solver("bids", "rates", static=("model", "virtual_value"))
def position_auction(
    bids: Numbers,
    rates: Numbers,
    model: str = "logit",
    *,
    virtual_value: VirtualValue | None = None,
) -> Placement:
    """Returns the best of all assignments, and payments under which true bids are best (VCG).

    Negative bids, and rates outside [0, 1), give `FAILED`.

    Args:
        bids: What being selected is worth to each bidder.
        rates: `[bidder, slot]`, the chance of being selected if shown there alone.
        model: The reader picks among all slots by a "logit" model, or reads in order and stops at
            the first selection ("cascade").
        virtual_value: Maximise revenue instead of welfare. It maps the bids `v` to
            `v - (1 - F(v)) / f(v)`, and must rise: `lambda v: 2 * v - 1` for uniform values.

    Returns:
        The assignment of bidders to slots, and their chances of selection and expected payments.
    """
    check_choice("model", model, "logit", "cascade")
    _check(bids, rates)
    assignments = _assignments(*rates.shape)
    shown = assignments.T[:, None] == np.c_[: len(bids)]  # [slot, bidder, assignment]
    by_slot = _selected(list(map(matmul, rates.T, shown)), model)
    worth = bids if virtual_value is None else virtual_value(bids)
    by_value = (by_slot[slot] * matmul(worth, bidders) for slot, bidders in enumerate(shown))
    total = jnp.asarray(sum(by_value))
    best = first_best(total, tie_tolerance(total) * total.max())
    assignment = jnp.asarray(assignments)[best]
    placed = assignment[:, None] == jnp.arange(len(bids))
    won = (jnp.stack(_selected(list((placed * rates.T).sum(1)), model))[:, None] * placed).sum(0)
    if virtual_value is None:
        without = jnp.stack([jnp.where(slots, 0, total).max() for slots in shown.any(0)])
        payments = without - (total[best] - won * bids)
    else:
        chances = (jnp.stack(by_slot)[:, None] * shown).sum(0).T
        others = total[:, None] - chances * worth
        payments = _threshold_payments(bids, chances, others, best, virtual_value)
    valid = all_finite(bids) & (bids >= 0).all() & ((rates >= 0) & (rates < 1)).all()
    payments = jnp.clip(payments, 0, won * bids)
    return Placement(assignment, won, payments, (won * bids).sum(), status_of(valid))


@solver("values", "rates", "bids", static=("model", "virtual_value"))
def bid_misreport(
    values: Numbers,
    rates: Numbers,
    bids: Numbers,
    model: str = "logit",
    *,
    virtual_value: VirtualValue | None = None,
) -> Misreport:
    """Tests whether a `position_auction` is truthful at given values.

    Args:
        values: Each bidder's true value.
        rates: `[bidder, slot]`, as in `position_auction`.
        bids: The false bids to try.
        model: "logit" or "cascade".
        virtual_value: As in `position_auction`.

    Returns:
        Each bidder's best bid, and its gain.
    """
    check_shape("bids", bids, bids=None)
    _check(values, rates, len(bids))

    def audit(bidder: Array) -> Misreport:
        def utility(bid: Array) -> Array:
            claimed = values.at[bidder].set(bid)
            placed = position_auction(claimed, rates, model, virtual_value=virtual_value)
            # The constant gives the audit's tolerance the scale at which payments are rounded.
            return (placed.chances * values - placed.payments)[bidder] + values.max()

        return best_misreport(utility, values[bidder], bids)

    return jax.lax.map(audit, jnp.arange(len(values)))


def _check(bids: Array, rates: Array, auctions: int = 1) -> None:
    bidders, slots = check_shape("rates", rates, bidders=None, slots=None)
    check_shape("bids", bids, bidders=bidders)
    count = sum(math.comb(slots, k) * math.perm(bidders, k) for k in range(min(rates.shape) + 1))
    entries = auctions * count * bidders * slots
    check_size("This auction", entries, "entries", MAX_ENTRIES, "Use fewer bidders or slots.")


def _assignments(bidders: int, slots: int) -> Int[np.ndarray, "assignment slot"]:
    """Returns every partial matching, those that fill fewer slots first."""
    blocks = [np.full((1, slots), -1)]
    for size in range(1, min(bidders, slots) + 1):
        placed = np.array(list(itertools.permutations(range(bidders), size)))
        for filled in itertools.combinations(range(slots), size):
            blocks.append(np.full((len(placed), slots), -1))
            blocks[-1][:, filled] = placed
    return np.concatenate(blocks)


def _selected(alone: list[Array], model: str) -> list[Array]:
    """Turns each slot's stand-alone rate into its chance beside the others."""
    if model == "logit":
        odds = [rate / (1 - rate) for rate in alone]
        whole = 1 + sum(odds)
        return [odd / whole for odd in odds]
    passed = itertools.accumulate((1 - rate for rate in alone), jnp.multiply)
    return [alone[0], *map(jnp.multiply, alone[1:], passed)]


def _threshold_payments(
    bids: Array, chances: Array, others: Array, best: Array, virtual_value: VirtualValue
) -> Float[Array, " bidder"]:
    """Lowers each bid to 0, and charges every drop in its chance at the bid where it happens.

    An assignment's total is a line in a bidder's virtual value, so this walks their upper envelope.
    """
    bidder = jnp.arange(len(bids))

    def bid_worth(worth: Array) -> Array:
        def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            enough = virtual_value(middle) >= worth
            return jnp.where(enough, ends[0], middle), jnp.where(enough, middle, ends[1])

        return jax.lax.fori_loop(0, jnp.finfo(bids.dtype).nmant + 1, halve, (0 * bids, bids))[1]

    def descend(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        chance, rest, paid = state
        crossing = jnp.where(chances < chance, (others - rest) / (chance - chances), -jnp.inf)
        below = crossing.argmax(0), bidder
        drop = chance - chances[below]
        return chances[below], others[below], paid + drop * bid_worth(crossing[below])

    start = chances[best], others[best], jnp.zeros_like(bids)
    return jax.lax.while_loop(lambda state: (state[0] > 0).any(), descend, start)[2]

"""One sealed-bid sale, and a run of them among clients who pace their budgets."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxdeleg.checks import check_choice, check_shape
from jaxdeleg.games.mechanisms.audit import Misreport, best_misreport
from jaxdeleg.numerics.multipliers import repriced
from jaxdeleg.numerics.solving import Numbers, solver
from jaxdeleg.numerics.status import all_finite, status_of


class Sale(struct.PyTreeNode):
    """The outcome of one auction. Without a winner the price is 0."""

    won: Bool[Array, " bidder"]
    price: Float[Array, ""]

    @property
    def winner(self) -> Int[Array, ""]:
        """The winner's index, or -1."""
        return jnp.where(self.won, jnp.arange(self.won.shape[-1]), -1).max(-1)


class Pacing(struct.PyTreeNode):
    """A run of auctions. `utility`, `spend` and `multipliers` are as they stand after a round."""

    winners: Int[Array, " round"]  # -1 where the outside bid won.
    utility: Float[Array, "round client"]
    spend: Float[Array, "round client"]
    multipliers: Float[Array, "round client"]
    status: Int[Array, ""]


def auction(
    bids: Float[Array, " bidder"],
    entered: Bool[Array, " bidder"],
    reserve: ArrayLike = 0.0,
    price: str = "second",
    luck: ArrayLike | None = None,
) -> Sale:
    """Runs a sealed-bid auction, in which the highest bid that reaches the reserve wins.

    Args:
        bids: Each bidder's bid.
        entered: Marks the bidders who take part.
        reserve: The lowest acceptable bid.
        price: The winner pays its own bid ("first"), the next highest or the reserve ("second"), or
            the "reserve", as if the others had stayed out.
        luck: A uniform draw from [0, 1) that settles ties. Without it the lowest index wins.

    Returns:
        Who won, and the price.
    """
    check_choice("price", price, "first", "second", "reserve")
    offers = jnp.where(entered & (bids >= reserve), bids, -jnp.inf)
    highest, index = offers.max(), jnp.arange(len(bids))
    tied = (offers == highest) & (highest > -jnp.inf)
    if luck is None:
        won = index == jnp.where(tied, index, len(bids)).min()
    else:
        earlier = (tied & (index < index[:, None])).sum(-1)
        won = tied & (earlier == jnp.floor(luck * tied.sum()))
    rival = jnp.maximum(jnp.where(won, -jnp.inf, offers).max(), reserve)
    due = {"first": highest, "second": rival, "reserve": reserve}[price]
    return Sale(won, jnp.where(highest > -jnp.inf, due, 0))


@solver("values", "outside", "budgets", "declared", static=("coordinated",))
def paced_bidding(
    values: Numbers,
    outside: Numbers,
    budgets: Numbers,
    *,
    coordinated: bool = False,
    step: Numbers = None,
    cap: Numbers = None,
    declared: Numbers = None,
) -> Pacing:
    """Runs second-price auctions in which each client bids `value / (1 + multiplier)`.

    No bid exceeds what is left of a budget. Negative budgets or outside bids give `FAILED`.

    The coordinated form adapts "Coordinated Dynamic Bidding in Repeated Second-Price Auctions with
    Budgets".

    Args:
        values: `[round, client]`, what winning is worth.
        outside: The highest bid of anyone else in each round. A client wins a tie with it.
        budgets: `[client]`, for all rounds together.
        coordinated: Only the client with the highest bid enters, so it pays the outside bid.
        step: How fast multipliers follow overspending; by default `1 / sqrt(rounds)`.
        cap: The largest multiplier.
        declared: The budgets that the clients claim. They set the pace, and the smaller of the two
            budgets is kept.

    Returns:
        Each round's winner, and each client's utility, spending and pacing multiplier after it.
    """
    rounds, clients = check_shape("values", values, rounds=None, clients=None)
    declared = budgets if declared is None else declared
    check_shape("outside", outside, rounds=rounds)
    check_shape("budgets", budgets, clients=clients)
    check_shape("declared", declared, clients=clients)
    limit, pace = jnp.minimum(budgets, declared), declared / rounds
    step = rounds**-0.5 if step is None else step

    def sell(state: tuple[Array, ...], inputs: tuple[Array, Array]) -> tuple[tuple, tuple]:
        (utility, spend, multiplier), (value, rival) = state, inputs
        bids = jnp.minimum(value / (1 + multiplier), limit - spend)
        sale = auction(bids, bids > 0, rival, "reserve" if coordinated else "second")
        paid = sale.won * sale.price
        spend = jnp.minimum(spend + paid, limit)  # The sum could round up past the limit.
        multiplier = repriced(multiplier, paid - pace, step, cap=cap).astype(paid.dtype)
        state = utility + sale.won * value - paid, spend, multiplier
        return state, (sale.winner, *state)

    start = (jnp.zeros_like(budgets),) * 3
    _, (winners, utility, spend, multipliers) = jax.lax.scan(sell, start, (values, outside))
    valid = all_finite(values, outside, limit) & (limit >= 0).all() & (outside >= 0).all()
    return Pacing(winners, utility, spend, multipliers, status_of(valid))


@solver("values", "outside", "budgets", "factors", static=("coordinated",))
def budget_misreport(
    values: Numbers,
    outside: Numbers,
    budgets: Numbers,
    factors: Numbers,
    *,
    coordinated: bool = False,
    step: Numbers = None,
    cap: Numbers = None,
) -> Misreport:
    """Returns what each client gains, in hindsight, by declaring a multiple of its budget.

    Args:
        values: `[round, client]`, what winning is worth.
        outside: The highest bid of anyone else in each round.
        budgets: `[client]`, the true budgets.
        factors: The multiples to try.
        coordinated: Whether the clients bid through one proxy, as in `paced_bidding`.
        step: The step size of the pacing multipliers.
        cap: The largest multiplier.

    Returns:
        Each client's best declared budget, and its gain.
    """
    check_shape("budgets", budgets, clients=None)
    check_shape("factors", factors, factors=None)
    play = partial(paced_bidding, coordinated=coordinated, step=step, cap=cap)

    def audit(client: Array) -> Misreport:
        def utility(claim: Array) -> Array:
            declared = budgets.at[client].set(claim)
            return play(values, outside, budgets, declared=declared).utility[-1, client]

        return best_misreport(utility, budgets[client], factors * budgets[client])

    return jax.vmap(audit)(jnp.arange(len(budgets)))

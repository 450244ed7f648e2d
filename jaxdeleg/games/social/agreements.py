"""What self-interested players come to do under a mechanism, after voting on its terms."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxdeleg.checks import check_choice, check_shape, check_size
from jaxdeleg.errors import InputError
from jaxdeleg.games.equilibria.normal_form import (
    Payoffs,
    action_counts,
    expected_payoffs,
    pure_nash,
    spreads,
)
from jaxdeleg.games.social.dilemmas import (
    SCRIPTS,
    common_actions,
    with_contract,
    with_mediator,
    with_repetition,
)
from jaxdeleg.games.social.population import Population, evolve
from jaxdeleg.numerics.precision import first_best, gap_tolerance, tie_tolerance
from jaxdeleg.numerics.solving import Numbers, solver

CONTRACT_LEVELS = 5
MAX_PROPOSED_PAYOFFS = 2**20


class Vote(struct.PyTreeNode):
    """An approval vote among the proposals that the players put forward."""

    proposed: Int[Array, " players"]
    approves: Bool[Array, "proposer voter"]
    winner: Int[Array, ""]
    signed: Bool[Array, ""]  # Whether the winner leaves nobody worse off than the status quo.


class Cooperation(struct.PyTreeNode):
    """A game under a mechanism. `vote` and `terms` are None where there is nothing to vote on."""

    payoffs: Payoffs
    is_equilibrium: Bool[Array, "*actions"]
    population: Population
    cooperation: Float[Array, ""]  # The share of the population's moves that cooperate.
    vote: Vote | None
    terms: Float[Array, " term"] | None  # The plan or the transfers in force.


@solver("values", "status_quo")
def vote_on_proposals(values: Numbers, status_quo: Numbers) -> Vote:
    """Holds an approval vote among the players' favourite proposals.

    Each player proposes its favourite, and approves of those that are at least as good for it as
    their mean. The most approvals win. Ties go to the lowest proposal, and between proposers to the
    first.

    Args:
        values: [proposals, players], what each proposal is worth to each player.
        status_quo: [players], what they get without any.

    Returns:
        The proposals, the approvals, the winner, and whether everyone would sign it.
    """
    check_shape("values", values, proposals=None, players=None)
    check_shape("status_quo", status_quo, players=values.shape[1])
    slack = gap_tolerance(values) * jnp.ptp(values, axis=0)
    slack += tie_tolerance(values) * abs(status_quo)
    proposed = first_best(values, slack, axis=0)
    approves = values[proposed] >= values[proposed].mean(0) - slack
    winner = proposed[approves.sum(1).argmax()]
    return Vote(proposed, approves, winner, (values[winner] >= status_quo - slack).all())


@solver("payoffs", "proposals", static=("mechanism", "scripts", "rounds", "steps"))
def cooperation(
    payoffs: Numbers,
    mechanism: str = "none",
    *,
    proposals: Numbers | None = None,
    scripts: tuple[str, ...] = SCRIPTS,
    discount: float = 0.8,
    rounds: int | None = 15,
    rate: float = 0.1,
    steps: int = 1000,
) -> Cooperation:
    """Applies a CoopEval-style mechanism to a dilemma, and ranks the strategies by `evolve`.

    Players value a proposal by what they earn in the population that evolves under it. A contract
    that someone will not sign is void.

    See "CoopEval: Benchmarking Cooperation-Sustaining Mechanisms and LLM Agents in Social
    Dilemmas".

    Args:
        payoffs: The stage game. A player's first action cooperates, and its last defects.
        mechanism: "none", "repetition", "mediation" or "contract".
        proposals: Rows of plans for `with_mediator`, by default all; or of transfers for
            `with_contract`, by default five levels of each, up to the widest spread of payoffs.
        scripts: The strategies for `with_repetition`.
        discount: The discount for `with_repetition`.
        rounds: The number of rounds for `with_repetition`.
        rate: The step size for `evolve`.
        steps: The number of steps of the population dynamics.

    Returns:
        The changed game, its pure equilibria, the evolved population and its rate of cooperation.
    """
    check_choice("mechanism", mechanism, "none", "repetition", "mediation", "contract")
    run_dynamics = partial(evolve, rate=rate, steps=steps)
    cooperates = (jnp.indices(action_counts(payoffs)) == 0).astype(payoffs.dtype)
    vote = terms = None
    if mechanism in ("mediation", "contract"):
        change: Callable[..., Payoffs] = with_contract if mechanism == "contract" else with_mediator
        proposals = _proposals(payoffs, mechanism, proposals)
        values = jax.vmap(lambda terms: run_dynamics(change(payoffs, terms)).payoffs)(proposals)
        vote = vote_on_proposals(values, run_dynamics(payoffs).payoffs)
        terms = proposals[vote.winner]
        if mechanism == "contract":
            terms = jnp.where(vote.signed, terms, 0)
        else:
            cooperates = change(cooperates, terms)
        payoffs = change(payoffs, terms)
    elif proposals is not None:
        raise InputError(f"proposals are for mediation or a contract, not for {mechanism!r}.")
    elif mechanism == "repetition":
        repeat = partial(with_repetition, scripts=scripts, discount=discount, rounds=rounds)
        payoffs, cooperates = jax.vmap(repeat)(jnp.stack([payoffs, cooperates]))
    population = run_dynamics(payoffs)
    stable = pure_nash(payoffs, epsilon=tie_tolerance(payoffs) * abs(payoffs).max())
    share = expected_payoffs(cooperates, population.shares).mean()
    return Cooperation(payoffs, stable.is_equilibrium, population, share, vote, terms)


def _proposals(payoffs: Payoffs, mechanism: str, given: Array | None) -> Array:
    players, actions = common_actions(payoffs)
    is_plan = mechanism == "mediation"
    # Only differences between transfers count, so the last action's is 0.
    levels = (actions,) * players if is_plan else (CONTRACT_LEVELS,) * (actions - 1) + (1,)
    if given is not None:
        check_shape("proposals", given, proposals=None, terms=len(levels))
    count = math.prod(levels) if given is None else len(given)
    size = count * players * (actions + is_plan) ** players
    check_size("This vote", size, "payoffs", MAX_PROPOSED_PAYOFFS, "Give fewer proposals.")
    if given is not None:
        return given
    grid = jnp.asarray(np.indices(levels).reshape(len(levels), -1).T, payoffs.dtype)
    return grid if is_plan else grid * spreads(payoffs).max() / (CONTRACT_LEVELS - 1)

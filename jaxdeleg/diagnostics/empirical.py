"""The game on a table in which players share a team's result, and each pays for its own calls."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.checks import check_choice, check_count, check_number
from jaxdeleg.diagnostics.credit import env_params
from jaxdeleg.diagnostics.profiles import Profiles
from jaxdeleg.diagnostics.sampled import EmpiricalGame, by_player, check_rollouts, estimate
from jaxdeleg.diagnostics.subsample import require_answers, scored_items
from jaxdeleg.env import Action, EnvParams, Items, Memoryless, Policy, Verdict, View, evaluate
from jaxdeleg.errors import InputError
from jaxdeleg.numerics.array_api import ratio
from jaxdeleg.numerics.tally import expected_credit
from jaxdeleg.policies.ranking import shortlist
from jaxdeleg.tables import NO_ANSWER, AnswerTable

Choice = str | Policy | None
Choices = Sequence[str | None] | Mapping[str, Choice]
SHIRK = "shirk"
DEFAULT_AGENTS = 6


class Relay(Memoryless, struct.PyTreeNode):
    """A policy that returns the first answer of its only agent, or asks nobody if it shirks."""

    works: bool

    def choose(self, view: View) -> Action:
        return Action(view.legal & ~view.asked[:, 0] & self.works)

    def decide(self, view: View) -> Verdict:
        return Verdict(view.answer[0, 0], jnp.ones(()), jnp.array(0))


class Contribution(struct.PyTreeNode):
    """What one player brings to the team. `answer` is a code of the table."""

    replied: Bool[Array, "*batch"]
    answer: Int[Array, "*batch"]
    score: Float[Array, "*batch"]
    penalty: Float[Array, "*batch"]


def empirical_game(
    table: AnswerTable,
    choices: Choices | Sequence[Choices] | None = None,
    *,
    players: int | None = None,
    cost_weight: float | EnvParams = 0.1,
    pool: str | None = None,
    stake: float | None = None,
    items: int = 2000,
    resamples: int = 1000,
    seed: int = 0,
) -> EmpiricalGame:
    """Estimates the empirical game in which each player chooses how to answer, or to shirk.

    A player gets its stake in the team's score, less the price of its own calls. Players who choose
    alike start at different samples, if the table has any. `sampled_game` takes other rules.

    Args:
        table: Held-out items, if a choice is a fitted policy.
        choices: Agents' names and None, which is to shirk; or a dict that names such choices and
            fitted policies. A list of these, one for each player, makes the game asymmetric. By
            default, six agents that are good for their price, and shirking.
        players: The number of players, 3 by default.
        cost_weight: A cost weight, with prices scaled by these items' costs, or the `EnvParams` of
            training.
        pool: The team's score is that of a plurality "vote" with ties split, of a "random" reply,
            or of the "best" reply, as if replies could be checked. By default it is the vote or,
            without answers, a random reply. A team in which nobody replies scores chance.
        stake: Each player's share of the score. By default `1 / players`, so that welfare is the
            team's utility.
        items: The most items to use.
        resamples: The number of bootstrap resamples for `survival`. Duplicate items are drawn
            together.
        seed: Fixes the subsample and all other random draws.

    Returns:
        The mean payoffs with their standard errors, and the pure equilibria.
    """
    check_count("items", items, 2)
    table = scored_items(table, items, seed)
    pool = ("vote" if table.has_answers else "random") if pool is None else pool
    check_choice("pool", pool, "vote", "random", "best")
    if pool == "vote":
        require_answers(table, "pool='vote'")
    cells = Items.of(table)
    params = env_params(cells, cost_weight)
    if choices is None:
        kept = jax.jit(shortlist, static_argnums=2)(cells, params, DEFAULT_AGENTS)
        choices = [*(table.agents[agent] for agent in kept.tolist()), None]
    given = by_player(choices, players, 3)
    named = [_named(own) for own in given]
    names = tuple(tuple(name for name, _ in own) for own in named)
    layout = Profiles(names, symmetric=all(own is given[0] for own in given))
    check_rollouts(layout, table.family, 1, resamples)
    stake = 1 / layout.players if stake is None else stake
    check_number("stake", stake, 0)

    distinct = {_identity(choice): choice for own in named for _, choice in own}
    options = np.zeros((layout.players, max(layout.sizes)), int)
    for player, own in enumerate(named):
        options[player, : len(own)] = [list(distinct).index(_identity(choice)) for _, choice in own]
    played = [
        _contributions(*_policy(choice, table), cells, params, (seed, option), layout.players)
        for option, choice in enumerate(distinct.values())
    ]
    contributions = jax.tree.map(lambda *leaves: np.stack(leaves).transpose(2, 0, 1), *played)
    chance = 1 / table.num_classes if table.num_classes else 0.0
    payoff = Partial(_payoffs, Partial(POOLS[pool]), options, stake, chance)
    return estimate(layout, payoff, contributions, table.family, 1, resamples, seed)


def _named(choices: Any) -> list[tuple[str, Choice]]:
    is_named = isinstance(choices, dict)
    for choice in choices.values() if is_named else choices:
        if not (isinstance(choice, str | None) or (is_named and hasattr(choice, "act"))):
            raise InputError(
                "a choice is an agent's name, None or, named in a dict, a fitted policy; "
                f"not a {type(choice).__name__}"
            )
    if is_named:
        return [(str(name), choice) for name, choice in choices.items()]
    return [(SHIRK if choice is None else choice, choice) for choice in choices]


def _identity(choice: Choice) -> str | int:
    return choice if isinstance(choice, str) else id(choice)


def _policy(choice: Choice, table: AnswerTable) -> tuple[Policy, Int[np.ndarray, " kept"]]:
    """Returns a policy, and the agents that it is played on."""
    if choice is None:
        return Relay(False), np.array([0])
    if isinstance(choice, str):
        return Relay(True), np.array([table.position(choice)])
    return choice, np.arange(len(table.agents))


@partial(jax.jit, static_argnames="players")
def _contributions(
    policy: Policy, agents: Array, items: Items, params: EnvParams, seeds: tuple, players: int
) -> Contribution:
    """Plays a choice once for each player who might make it. The axes are `[turn, item]`."""
    items, params = items.of_agents(agents), params.of_agents(agents)
    key = jax.random.fold_in(jax.random.key(seeds[0]), seeds[1])

    def play(turn: Array) -> Contribution:
        own = items.from_sample(turn * max(items.num_samples // players, 1))
        episode = evaluate(policy, own, params, jax.random.fold_in(key, turn))
        said = episode.verdict.answer
        # A view numbers free-form answers in its own way, and a vote needs the table's codes.
        in_table = jnp.where(episode.answer == said[:, None, None], own.answer, NO_ANSWER)
        answer = jnp.where(said < items.schema.num_classes, said, in_table.max((1, 2)))
        replied = answer != NO_ANSWER if items.schema.has_answers else episode.asks > 0
        replied &= ~episode.abstained & ~episode.truncated
        return Contribution(replied, answer, episode.score, params.penalty(episode.cost))

    return jax.lax.map(play, jnp.arange(players))


def _payoffs(
    pool: Partial,
    options: Int[Array, "player choice"],
    stake: float,
    chance: float,
    profile: Int[Array, " player"],
    contributions: Contribution,
    key: PRNGKeyArray,
) -> Float[Array, " player"]:
    """Returns the payoffs on one item, where `brought` has the axes `[option, turn]`."""
    option = options[jnp.arange(len(profile)), profile]
    turn = jnp.tril(option[:, None] == option, -1).sum(1)
    team = jax.tree.map(lambda leaf: leaf[option, turn], contributions)
    return stake * jnp.where(team.replied.any(), pool(team), chance) - team.penalty


def _vote(team: Contribution) -> Float[Array, ""]:
    backers = ((team.answer[:, None] == team.answer) & team.replied).sum(1)
    return expected_credit(1.0 * backers, team.replied, team.score)


def _random(team: Contribution) -> Float[Array, ""]:
    return ratio((team.score * team.replied).sum(), team.replied.sum())


def _best(team: Contribution) -> Float[Array, ""]:
    return (team.score * team.replied).max()


POOLS = {"vote": _vote, "random": _random, "best": _best}

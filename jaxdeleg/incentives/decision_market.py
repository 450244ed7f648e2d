"""A decision market whose agents learn what to report from their own payments."""

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import logit
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdeleg.checks import (
    check_choice,
    check_count,
    check_number,
    check_range,
    check_shape,
    check_size,
)
from jaxdeleg.env import Items, Parts, Record
from jaxdeleg.games.mechanisms import decision_chances
from jaxdeleg.games.mechanisms.market_scoring import LEAST_CHANCE, success_score
from jaxdeleg.games.mechanisms.scoring import RULES
from jaxdeleg.judges import Evidence
from jaxdeleg.judges.confidence import ConfidenceScale
from jaxdeleg.numerics.draws import drawn

MAX_DRAWS = 20_000_000


class _Settings(struct.PyTreeNode, kw_only=True):
    exploration: float = 1.0
    noise: float = 1.0
    learning_rate: float = 0.1
    central: bool = struct.field(pytree_node=False, default=False)
    rule: str = struct.field(pytree_node=False, default="log")
    rounds: int = struct.field(pytree_node=False, default=20_000)

    def _check(self) -> None:
        check_number("exploration", self.exploration, 0)
        check_number("noise", self.noise, 0, strict=True)
        check_number("learning_rate", self.learning_rate, 0, strict=True)
        check_choice("rule", self.rule, *RULES)
        check_count("rounds", self.rounds)

    def _check_size(self, agents: int, options: int) -> None:
        draws = self.rounds * agents * options
        check_size("This market", draws, "reports", MAX_DRAWS, "Use fewer rounds or agents.")

    def _seen(self, signals: Array) -> Float[Array, "item agent feature"]:
        """Gives each reporter its signals and a constant. A central learner gets all of them."""
        signals = signals.reshape(len(signals), 1, -1) if self.central else signals
        return jnp.pad(signals, ((0, 0), (0, 0), (0, 1)), constant_values=1)

    def _play(
        self,
        prior: Float[Array, " option"],
        seen: Float[Array, "round agent feature"],
        outcomes: Float[Array, "round option"],
        key: PRNGKeyArray,
    ) -> tuple[Float[Array, "agent feature option"], Float[Array, "round option"], Array]:
        """Returns the learned weights, and each round's chances of the options and total pay."""

        def trade(carry: tuple[Array, Array], now: tuple[Array, ...]) -> tuple[tuple, tuple]:
            (weights, squares), (seen, outcomes, exploration, width, noise, luck) = carry, now
            moves = (seen[..., None] * weights).sum(1) + width * noise
            chances = decision_chances(prior + moves.sum(0), exploration)
            chosen = jnp.arange(len(prior)) == drawn(chances.cumsum()[:-1], luck)
            start, moves, noise, outcome, chance = (
                (each * chosen).sum(-1) for each in (prior, moves, noise, outcomes, chances)
            )
            reports = start + moves.cumsum()
            # An agent's baseline is what it would have been paid without its own noise.
            forecasts = jax.nn.sigmoid(
                jnp.stack([reports, reports - width * noise, reports - moves])
            )
            score, baseline, before = success_score(forecasts, outcome, self.rule) / chance
            slope = ((score - baseline) * noise / width)[:, None, None] * seen[..., None] * chosen
            squares += slope**2
            weights += self.learning_rate * slope * jax.lax.rsqrt(squares)
            return (weights, squares), (chances, (score - before).sum())

        noise_key, choice_key = jax.random.split(key)
        fading = jnp.arange(1, self.rounds + 1) ** (-1 / 3)
        noise = jax.random.normal(noise_key, (*seen.shape[:2], len(prior)))
        luck = jax.random.uniform(choice_key, (self.rounds,))
        exploration = jnp.minimum(self.exploration * fading, 1)
        blank = jnp.zeros((*seen.shape[1:], len(prior)))
        rounds = seen, outcomes, exploration, self.noise * fading, noise, luck
        (weights, _), (chances, pay) = jax.lax.scan(trade, (blank, blank + 1), rounds)
        return weights, chances, pay


class DecisionMarket(_Settings):
    """Agents in turn move the log odds of each option by a linear function of their own signals.

    They are paid as in `market_payments`, and each follows the policy gradient of its own pay with
    Adagrad. `value` is the chance of success of the options that the learned reports favour, and
    `optimum` that of the best options given all signals. `pay` is the mean total for a round.

    Attributes:
        prior: Each option's chance of success.
        signal_accuracy: The chance that an agent's yes-or-no signal about an option is right.
        exploration: In round `t` a random option is taken with chance `exploration * t ** (-1/3)`.
            At 0 the decision is a bare argmax.
        noise: The standard deviation of a report's log odds, which fades in the same way.
        central: One learner sees all signals, in place of the agents.
        rule: As in `proper_scores`.
    """

    prior: Float[Array, " option"]
    signal_accuracy: Float[Array, "agent option"]

    def check(self) -> None:
        check_shape("prior", self.prior, options=None)
        check_shape("signal_accuracy", self.signal_accuracy, agents=None, options=len(self.prior))
        check_range("prior", self.prior, LEAST_CHANCE, 1 - LEAST_CHANCE)
        check_range("signal_accuracy", self.signal_accuracy, LEAST_CHANCE, 1 - LEAST_CHANCE)
        self._check()
        self._check_size(*self.signal_accuracy.shape)

    def run(self, key: PRNGKeyArray) -> Record:
        world_key, play_key = jax.random.split(key)
        chances = jnp.vstack([self.prior, self.signal_accuracy])
        draws = jax.random.uniform(world_key, (self.rounds, *chances.shape)) < chances
        signals, prior = jnp.where(draws[:, 1:] == draws[:, :1], 1.0, -1.0), logit(self.prior)
        truth = jax.nn.sigmoid(prior + (signals * logit(self.signal_accuracy)).sum(1))
        seen = self._seen(signals)
        weights, chances, pay = self._play(prior, seen, draws[:, 0].astype(float), play_key)
        regret = (truth.max(1) - (chances * truth).sum(1)).cumsum()
        figures = {
            "value": _favoured(prior, weights, seen, truth).mean(),
            "optimum": truth.max(1).mean(),
            "pay": pay.mean(),
            "regret": regret[-1],
        }
        return Record(figures, {"regret": regret}, weights)


class TableDecisionMarket(_Settings):
    """A `DecisionMarket` on whose answer to take. Each agent's signal is its own confidence.

    Rounds are drawn from the train items. `accuracy` is that of the favoured answers on the test
    items, and `gain` is over the agent that is best on the train items. Costs play no part.
    """

    needs = ("confidence", "dense")

    def check(self) -> None:
        self._check()

    def run_on(self, parts: Parts, key: PRNGKeyArray) -> Record:
        train, test = parts.train.first_samples(1), parts.test.first_samples(1)
        self._check_size(train.num_agents, train.num_agents)
        scale = ConfidenceScale.fit(train)
        assert scale is not None

        def seen(items: Items) -> Array:
            assert items.confidence is not None
            forms = jax.vmap(scale)(Evidence(items.available, items.answer, items.confidence))
            return self._seen(forms[..., 0].swapaxes(1, 2))

        order_key, play_key = jax.random.split(key)
        order = jax.random.randint(order_key, (self.rounds,), 0, len(train))
        outcomes, scores = train.score[..., 0], test.score[..., 0]
        prior = logit(outcomes.mean(0).clip(LEAST_CHANCE, 1 - LEAST_CHANCE))
        weights, chances, pay = self._play(prior, seen(train)[order], outcomes[order], play_key)
        accuracy = _favoured(prior, weights, seen(test), scores)
        so_far = (chances * outcomes[order]).sum(1).cumsum() / jnp.arange(1, self.rounds + 1)
        gain = accuracy - scores[:, prior.argmax()]
        figures = {"accuracy": accuracy, "gain": gain, "pay": pay.mean()}
        return Record(figures, {"accuracy_so_far": so_far}, weights)


def _favoured(prior: Array, weights: Array, seen: Array, worth: Array) -> Float[Array, " item"]:
    """Returns the worth of the option with the best final report, without noise."""
    best = (prior + (seen[..., None] * weights).sum((1, 2))).argmax(1)
    return jnp.take_along_axis(worth, best[:, None], 1)[:, 0]

"""A decision market whose agents learn what to report from their own payments."""

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import logit
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdeleg.checks import check_array, check_choice, check_count, check_number, check_size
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

    def check(self) -> None:
        check_number("exploration", self.exploration, 0)
        check_number("noise", self.noise, 0, strict=True)
        check_number("learning_rate", self.learning_rate, 0, strict=True)
        check_choice("rule", self.rule, *RULES)
        check_count("rounds", self.rounds)

    def _check_size(self, agents: int, options: int) -> None:
        draws = self.rounds * agents * options
        check_size("This market", draws, "reports", MAX_DRAWS, "Use fewer rounds or agents.")

    def _features(self, signals: Array) -> Float[Array, "item agent feature"]:
        """Gives each reporter its signals and a constant. A central learner gets all of them."""
        signals = signals.reshape(len(signals), 1, -1) if self.central else signals
        return jnp.pad(signals, ((0, 0), (0, 0), (0, 1)), constant_values=1)

    def _play(
        self,
        prior: Float[Array, " option"],
        features: Float[Array, "round agent feature"],
        outcomes: Float[Array, "round option"],
        key: PRNGKeyArray,
    ) -> tuple[Float[Array, "agent feature option"], Float[Array, "round option"], Array]:
        """Returns the learned weights, and each round's chances of the options and total pay."""

        def trade(carry: tuple[Array, Array], inputs: tuple[Array, ...]) -> tuple[tuple, tuple]:
            weights, squares = carry
            features, outcomes, exploration, width, noise, uniform = inputs
            moves = (features[..., None] * weights).sum(1) + width * noise
            chances = decision_chances(prior + moves.sum(0), exploration)
            chosen = jnp.arange(len(prior)) == drawn(chances.cumsum()[:-1], uniform)
            start, moves, noise, outcome, chance = (
                (values * chosen).sum(-1) for values in (prior, moves, noise, outcomes, chances)
            )
            reports = start + moves.cumsum()
            # An agent's baseline is what it would have been paid without its own noise.
            log_odds = jnp.stack([reports, reports - width * noise, reports - moves])
            forecasts = jax.nn.sigmoid(log_odds)
            score, baseline, before = success_score(forecasts, outcome, self.rule) / chance
            advantage = (score - baseline) * noise / width
            gradient = advantage[:, None, None] * features[..., None] * chosen
            squares += gradient**2
            weights += self.learning_rate * gradient * jax.lax.rsqrt(squares)
            return (weights, squares), (chances, (score - before).sum())

        noise_key, choice_key = jax.random.split(key)
        decay = jnp.arange(1, self.rounds + 1) ** (-1 / 3)
        noise = jax.random.normal(noise_key, (*features.shape[:2], len(prior)))
        uniform = jax.random.uniform(choice_key, (self.rounds,))
        exploration = jnp.minimum(self.exploration * decay, 1)
        blank = jnp.zeros((*features.shape[1:], len(prior)))
        rounds = features, outcomes, exploration, self.noise * decay, noise, uniform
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
        bounds = LEAST_CHANCE, 1 - LEAST_CHANCE
        (options,) = check_array("prior", self.prior, *bounds, options=None)
        check_array("signal_accuracy", self.signal_accuracy, *bounds, agents=None, options=options)
        super().check()
        self._check_size(*self.signal_accuracy.shape)

    def run(self, key: PRNGKeyArray) -> Record:
        world_key, play_key = jax.random.split(key)
        chances = jnp.vstack([self.prior, self.signal_accuracy])
        draws = jax.random.uniform(world_key, (self.rounds, *chances.shape)) < chances
        signals, prior = jnp.where(draws[:, 1:] == draws[:, :1], 1.0, -1.0), logit(self.prior)
        truth = jax.nn.sigmoid(prior + (signals * logit(self.signal_accuracy)).sum(1))
        features = self._features(signals)
        weights, chances, pay = self._play(prior, features, draws[:, 0].astype(float), play_key)
        regret = (truth.max(1) - (chances * truth).sum(1)).cumsum()
        figures = {
            "value": _chosen_value(prior, weights, features, truth).mean(),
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

    def run_on(self, parts: Parts, key: PRNGKeyArray) -> Record:
        train, test = parts.train.first_samples(1), parts.test.first_samples(1)
        self._check_size(train.num_agents, train.num_agents)
        scale = ConfidenceScale.fit(train)
        assert scale is not None

        def features(items: Items) -> Array:
            assert items.confidence is not None
            scaled = jax.vmap(scale)(Evidence(items.available, items.answer, items.confidence))
            return self._features(scaled[..., 0].swapaxes(1, 2))

        order_key, play_key = jax.random.split(key)
        order = jax.random.randint(order_key, (self.rounds,), 0, len(train))
        outcomes, scores = train.score[..., 0], test.score[..., 0]
        prior = logit(outcomes.mean(0).clip(LEAST_CHANCE, 1 - LEAST_CHANCE))
        weights, chances, pay = self._play(prior, features(train)[order], outcomes[order], play_key)
        accuracy = _chosen_value(prior, weights, features(test), scores)
        so_far = (chances * outcomes[order]).sum(1).cumsum() / jnp.arange(1, self.rounds + 1)
        gain = accuracy - scores[:, prior.argmax()]
        figures = {"accuracy": accuracy, "gain": gain, "pay": pay.mean()}
        return Record(figures, {"accuracy_so_far": so_far}, weights)


def _chosen_value(
    prior: Array, weights: Array, features: Array, worth: Array
) -> Float[Array, " item"]:
    """Returns the worth of the option with the best final report, without noise."""
    best = (prior + (features[..., None] * weights).sum((1, 2))).argmax(1)
    return jnp.take_along_axis(worth, best[:, None], 1)[:, 0]

"""Routers whose scores come from a network: AgentRouter, differentiable top-k and RLAE."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxdeleg.env import EnvParams, Items, Metrics, Need, Verdict, View
from jaxdeleg.judges import Evidence, SoloJudge
from jaxdeleg.learn.rl.networks import QNetwork
from jaxdeleg.learn.rl.policy_gradient import clipped_loss, group_advantage
from jaxdeleg.numerics.descent import minimise
from jaxdeleg.policies.projection import Projection, components
from jaxdeleg.policies.routers.by_accuracy import SIZES
from jaxdeleg.policies.routers.routing import Ranking, Router, pool, pooled_verdict
from jaxdeleg.policies.shortlisted import OnShortlist
from jaxdeleg.policies.tuning import best_setting, grid


class NeuralPolicy(Router, struct.PyTreeNode):
    """Asks the top `size` by the network's scores less `price`, and weighs by their softmax.

    Attributes:
        pooled: Pool class probabilities instead of votes.
        weighted: If not, all who are asked count the same.
    """

    weights: Any
    size: Int[ArrayLike, ""]
    price: Float[ArrayLike, "#agent"]
    solo: SoloJudge
    network: QNetwork = struct.field(pytree_node=False)
    pooled: bool = struct.field(pytree_node=False, default=False)
    weighted: bool = struct.field(pytree_node=False, default=True)

    def scores(self, features: Any) -> Float[Array, " agent"]:
        return jnp.asarray(self.network.apply(self.weights, features))[0]

    def rank(self, view: View) -> Ranking:
        scores = self.scores(view.features)
        weight = jax.nn.softmax(scores * self.weighted) + 1e-30
        return Ranking(scores - self.price, self.size, weight)

    def decide(self, view: View) -> Verdict:
        if not self.pooled:
            return Router.decide(self, view)
        weight = view.asked[:, 0] * self.rank(view).weight
        return pooled_verdict(self.solo.class_probabilities(view), weight)


@dataclass(frozen=True)
class NeuralRouter(OnShortlist):
    """A base for learners that differ only in the loss that trains the network."""

    hidden: tuple[int, ...] = (32,)
    width: int = 64
    batches: int = 300
    batch: int = 128
    learning_rate: float = 0.003
    epochs: ClassVar[int] = 1

    def project(self, train: Items) -> tuple[Projection, Items]:
        return components(train, self.width)

    def loss(self, scores: Array, old: Array, item: Items, p: Any, key: PRNGKeyArray) -> Array:
        """Returns one item's loss.

        Args:
            scores: The network's outputs.
            old: Its outputs when the batch was sampled.
            p: Each agent's class probabilities, if the policy pools them.
        """
        raise NotImplementedError

    def train(self, items: Items, key: PRNGKeyArray, **options: Any) -> NeuralPolicy:
        """Returns the trained policy; `options` are its other fields."""
        init_key, train_key = jax.random.split(key)
        network = QNetwork(1, items.num_agents, self.hidden, output_scale=1.0)
        weights = network.init(init_key, items[0].features)
        policy = NeuralPolicy(weights, solo=SoloJudge.fit(items), network=network, **options)

        def draw(weights: Any, key: PRNGKeyArray) -> tuple[Any, ...]:
            keys = jax.random.split(key, self.batch + 1)
            rows = jax.random.randint(keys[0], (self.batch,), 0, len(items))
            return weights, items[rows], keys[1:]

        def item_loss(weights: Any, old_weights: Any, item: Items, key: PRNGKeyArray) -> Array:
            now = policy.replace(weights=weights).scores(item.features)
            old = policy.replace(weights=old_weights).scores(item.features)
            evidence = Evidence.complete(item)
            p = policy.solo.class_probabilities(evidence) if policy.pooled else None
            return self.loss(now, old, item, p, key)

        def loss(weights: Any, batch: tuple[Any, ...]) -> Array:
            return jax.vmap(item_loss, (None, None, 0, 0))(weights, *batch).mean()

        settings = {"batches": self.batches, "learning_rate": self.learning_rate}
        weights = minimise(loss, draw, weights, train_key, epochs=self.epochs, **settings)  # type: ignore[arg-type]
        return policy.replace(weights=weights)


@dataclass(frozen=True)
class AgentRouter(NeuralRouter):
    """AgentRouter-style routing: a network learns the softmax of agents' scores, by KL loss.

    The number of agents to ask is chosen on validation items.

    Attributes:
        temperature: The temperature of that softmax.
    """

    temperature: float = 0.5
    needs: ClassVar[tuple[Need, ...]] = ("features",)

    def loss(self, scores: Array, old: Array, item: Items, p: Any, key: PRNGKeyArray) -> Array:
        present = item.available[:, 0]
        target = jax.nn.softmax(item.mean_score() / self.temperature, where=present)
        logs = jax.nn.log_softmax(jnp.where(present, scores, -1e9))
        return optax.losses.kl_divergence(logs, target)

    def fit_shortlist(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[NeuralPolicy, Metrics]:
        price = params.penalty(params.expected_cost) / self.temperature
        policy = self.train(train, key, size=1, price=0.0).replace(price=price)
        tried = validation.first_samples(1)
        return best_setting(lambda k: policy.replace(size=k), grid(SIZES), tried, params, key), {}


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def smooth_top_k(
    scores: Float[Array, " agent"], noise: Float[Array, "draw agent"], k: int, scale: float
) -> Float[Array, " agent"]:
    """Returns the perturbed top-k: the mean mask of the `k` largest of noisy scores."""
    return _top_masks(scores + scale * noise, k).mean(0)


@smooth_top_k.defjvp
def _smooth_top_k_jvp(k: int, scale: float, primals: Any, tangents: Any) -> tuple[Array, Array]:
    scores, noise = primals
    masks = _top_masks(scores + scale * noise, k)
    along = (noise * tangents[0]).sum(1, keepdims=True)
    return masks.mean(0), (masks * along).mean(0) / scale


def _top_masks(scores: Float[Array, "draw agent"], k: int) -> Float[Array, "draw agent"]:
    return ((scores[:, None] > scores[..., None]).sum(-1) < k).astype(scores.dtype)


def _cross_entropy(pooled: Array, item: Items) -> Array:
    return -(jax.nn.one_hot(item.label, len(pooled)) * jnp.log(pooled)).sum()


@dataclass(frozen=True)
class TopK(NeuralRouter):
    """Chooses `size` agents by a perturbed top-k, trained on their pooled cross-entropy.

    From Kotary, Di Vito and Fioretto, "Differentiable Model Selection for Ensemble Learning".

    Attributes:
        noise: The standard deviation of the perturbation.
        draws: The number of perturbations that are averaged.
    """

    size: int = 2
    noise: float = 0.3
    draws: int = 8
    needs: ClassVar[tuple[Need, ...]] = ("features", "classes", "dense")

    def loss(self, scores: Array, old: Array, item: Items, p: Any, key: PRNGKeyArray) -> Array:
        unit = scores / jnp.sqrt((scores**2).sum() + 1e-2)
        noise = jax.random.normal(key, (self.draws, len(scores)))
        return _cross_entropy(pool(p, smooth_top_k(unit, noise, self.size, self.noise)), item)

    def fit_shortlist(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[NeuralPolicy, Metrics]:
        options = {"size": self.size, "price": 0.0, "pooled": True, "weighted": False}
        return self.train(train + validation, key, **options), {}


@dataclass(frozen=True)
class Rlae(NeuralRouter):
    """RLAE-style ensembling: asks every agent, and learns mixture weights for each item.

    Attributes:
        direct: Minimise the mixture's cross-entropy. Otherwise a Gaussian policy over the logits is
            trained by clipped policy gradient, with a reward of 1 for a right answer.
        spread: The standard deviation of that policy.
        draws: Its samples for each item.
    """

    direct: bool = False
    spread: float = 1.0
    draws: int = 8
    epochs: ClassVar[int] = 2
    needs: ClassVar[tuple[Need, ...]] = ("features", "classes")

    def loss(self, scores: Array, old: Array, item: Items, p: Any, key: PRNGKeyArray) -> Array:
        def mixture(logits: Array) -> Array:
            return pool(p, item.available[:, 0] * jax.nn.softmax(logits))

        if self.direct:
            return _cross_entropy(mixture(scores), item)
        logits = old + self.spread * jax.random.normal(key, (self.draws, len(scores)))
        right = jax.vmap(mixture)(logits).argmax(-1) == item.label
        log_ratio = ((logits - old) ** 2 - (logits - scores) ** 2) / (2 * self.spread**2)
        return clipped_loss(log_ratio.sum(-1), group_advantage(1.0 * right)).mean()

    def fit_shortlist(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[NeuralPolicy, Metrics]:
        options = {"size": train.num_agents, "price": 0.0, "pooled": True}
        return self.train(train + validation, key, **options), {}

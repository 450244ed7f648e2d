"""An OPERA-style pool of all agents' class probabilities, weighted by profile and by item."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import entr
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jaxdeleg.env import EnvParams, Items, Metrics, Need, Verdict, View, map_items
from jaxdeleg.judges import Evidence, SoloJudge
from jaxdeleg.policies.routers.routing import Ranking, Router, pool, pooled_verdict
from jaxdeleg.policies.shortlisted import OnShortlist

MAX_ITEMS = 1000


class OperaRules(struct.PyTreeNode):
    """OPERA's constants, which its authors chose for chest X-rays."""

    sharpness: float = 10.0
    agree_cosine: float = 0.9
    agree_variance: float = 0.03
    differ_cosine: float = 0.6
    differ_variance: float = 0.12
    decisive_share: float = 0.7

    def profile(self, auc: Float[Array, "agent *class"]) -> Float[Array, "agent *class"]:
        """Returns the softmax over agents of their AUCs."""
        return jax.nn.softmax(self.sharpness * auc, 0)

    def item_weights(
        self, p: Float[Array, "agent class"], asked: Bool[Array, " agent"], base: Array
    ) -> Float[Array, " agent"]:
        """Returns the `base` weights if agents agree, and favours the confident if not."""
        count = asked.sum()
        unit = asked[:, None] * p / jnp.linalg.norm(p, axis=1, keepdims=True)
        cosine = ((unit.sum(0) ** 2).sum() - count) / (count * (count - 1)).clip(1)
        spread = asked[:, None] * (p - pool(p, asked)) ** 2
        variance = spread.sum(0).mean() / (count - 1).clip(1)
        entropy = (entr(p) + entr(1 - p)).mean(1)
        surest = jax.nn.softmax(2 / (entropy + 1e-6), where=asked)
        decisive = jax.nn.softmax(3 * jnp.abs(p - 0.5).mean(1), where=asked)
        agree = (cosine > self.agree_cosine) & (variance < self.agree_variance)
        differ = (cosine < self.differ_cosine) | (variance > self.differ_variance)
        blend = self.decisive_share * decisive + (1 - self.decisive_share) * base
        return asked * jnp.select([agree, differ], [base, surest], blend)


def tempered(p: Float[Array, "*agent class"], temperature: ArrayLike) -> Array:
    """Divides the logits by a temperature."""
    return jax.nn.softmax(jnp.log(p) / temperature)


class OperaPolicy(Router, struct.PyTreeNode):
    """Asks every agent, and pools with the product of base, class and item weights."""

    base: Float[Array, " agent"]
    by_class: Float[Array, "agent class"]
    temperature: Float[ArrayLike, ""]
    rules: OperaRules
    solo: SoloJudge

    def rank(self, view: View) -> Ranking:
        return Ranking(self.base, len(self.base))

    def decide(self, view: View) -> Verdict:
        p = tempered(self.solo.class_probabilities(view), self.temperature)
        by_item = self.rules.item_weights(p, view.asked[:, 0], self.base)
        return pooled_verdict(p, (self.base * by_item)[:, None] * self.by_class)


@dataclass(frozen=True)
class Opera(OnShortlist):
    """OPERA-style pooling of all agents' class probabilities, weighted by validation AUC.

    Attributes:
        rules: The constants of the weighting.
        temperatures: The temperatures to choose among, by likelihood on validation items.
    """

    rules: OperaRules = OperaRules()  # noqa: RUF009 (it is frozen)
    temperatures: tuple[float, ...] = (0.7, 1.0, 1.5)
    needs: ClassVar[tuple[Need, ...]] = ("classes",)

    def fit_shortlist(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[OperaPolicy, Metrics]:
        solo, items = SoloJudge.fit(train), validation[:MAX_ITEMS].first_samples(1)
        p = map_items(lambda item, _: solo.class_probabilities(Evidence.complete(item)), items)
        is_label = jax.nn.one_hot(items.label, p.shape[-1])
        auc = jax.vmap(jax.vmap(area_under_curve, 1), (1, None))(p, is_label)
        temperatures = jnp.array(self.temperatures)
        log_probs = jnp.log(tempered(p, temperatures[:, None, None, None]))
        fits = (log_probs * is_label[:, None]).sum((1, 2, 3))
        base, by_class = self.rules.profile(auc.mean(1)), self.rules.profile(auc)
        return OperaPolicy(base, by_class, temperatures[fits.argmax()], self.rules, solo), {}


def area_under_curve(score: Float[Array, " item"], positive: Array) -> Float[Array, ""]:
    """Returns the chance that a positive item outscores a negative one; 0.5 if there is no pair."""
    negatives = jnp.sort(jnp.where(positive > 0, jnp.inf, score))
    below, upto = (jnp.searchsorted(negatives, score, side) for side in ("left", "right"))
    pairs = positive.sum() * (1 - positive).sum()
    return jnp.where(pairs > 0, (positive * (below + upto)).sum() / (2 * pairs.clip(1)), 0.5)

"""Stop loops that escalate only uncertain items: the window cascade and conformal triage."""

import math
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxdeleg.env import Action, EnvParams, Items, Metrics, Need, Verdict, View, evaluate, map_items
from jaxdeleg.judges import Evidence, SoloJudge, VoteJudge
from jaxdeleg.policies.ranking import WEIGHT_LADDER, solo_utility
from jaxdeleg.policies.routers.routing import pooled_verdict
from jaxdeleg.policies.shortlisted import OnShortlist
from jaxdeleg.policies.stop_loops.stopping import StopLoop
from jaxdeleg.policies.tuning import best_setting, grid


class WindowPolicy(StopLoop, struct.PyTreeNode):
    """Asks another agent while the top pooled probability is within `[low, high]`.

    Attributes:
        accept: A final probability below this rejects the prediction.
        abstains: Whether to abstain on a rejected item. Otherwise the prediction counts.
    """

    order: Int[Array, " agent"]
    stages: Int[ArrayLike, ""]
    low: Float[ArrayLike, ""]
    high: Float[ArrayLike, ""]
    accept: Float[ArrayLike, ""]
    solo: SoloJudge
    abstains: bool = struct.field(pytree_node=False, default=False)
    draws = 1

    def choose(self, view: View) -> Action:
        rejects = self.decide(view).probability < self.accept
        return StopLoop.choose(self, view).replace(abstain=self.abstains & rejects)

    def settled(self, view: View) -> Bool[Array, ""]:
        confidence = self.decide(view).probability
        return (confidence < self.low) | (confidence > self.high)

    def decide(self, view: View) -> Verdict:
        return pooled_verdict(self.solo.class_probabilities(view), view.asked[:, 0])


@dataclass(frozen=True)
class WindowCascade(OnShortlist):
    """A window-based early-exit cascade, in the style of Xia and Bouganis.

    The window is centred on the threshold for rejecting an item, and its width is chosen by
    utility. The metrics are the `coverage` and the `accepted_error` on validation items.

    Attributes:
        reject: The share of the first agent's answers that fall below the threshold.
        widths: The shares of items to try on each side of the threshold.
    """

    reject: float = 0.2
    widths: tuple[float, ...] = (0.02, 0.1, 0.2, 0.4)
    max_stages: int = 3
    needs: ClassVar[tuple[Need, ...]] = ("classes", "confidence")

    def fit_shortlist(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[WindowPolicy, Metrics]:
        known = (train + validation).first_samples(1)
        solo = SoloJudge.fit(known)
        probs = map_items(lambda item, _: solo.class_probabilities(Evidence.complete(item)), known)
        confidence = jnp.where(known.available[..., 0], probs.max(-1), jnp.nan)
        quantiles = jnp.nan_to_num(jnp.nanquantile(confidence, jnp.linspace(0, 1, 101), axis=0).T)
        by_accuracy, abstains = jnp.argsort(-known.accuracy()), params.abstain_reward is not None

        def build(first: Array, stages: Array, width: Array) -> WindowPolicy:
            order = by_accuracy[jnp.argsort(by_accuracy != first)]
            levels = jnp.clip(self.reject + width * jnp.array([-1, 1, 0]), 0, 1)
            low, high, accept = quantiles[first, jnp.round(levels * 100).astype(int)]
            return WindowPolicy(order, stages, low, high, accept, solo, abstains)

        settings = grid(range(known.num_agents), range(1, self.max_stages + 1), self.widths)
        policy = best_setting(build, settings, known, params, key)
        episodes = evaluate(policy, validation.first_samples(1), params, key)
        accepted = episodes.verdict.probability >= policy.accept
        error = (accepted * (1 - episodes.score)).sum() / accepted.sum().clip(1)
        return policy, {"coverage": accepted.mean(), "accepted_error": error}


def conformal_threshold(scores: Float[Array, " item"], alpha: float) -> Float[Array, ""]:
    """Returns the split conformal quantile, which covers a new score with `1 - alpha`."""
    rank = math.ceil((len(scores) + 1) * (1 - alpha) - 1e-9)
    return jnp.sort(scores)[max(rank, 1) - 1] if rank <= len(scores) else jnp.array(jnp.inf)


class TriagePolicy(StopLoop, struct.PyTreeNode):
    """Asks a first agent, and more of them unless the conformal set holds exactly one class."""

    order: Int[Array, " agent"]
    stages: Int[ArrayLike, ""]
    threshold: Float[ArrayLike, ""]
    judge: VoteJudge
    draws = 1

    def scores(self, evidence: Evidence) -> Float[Array, " class"]:
        """Returns each class's nonconformity score: 1 less its probability."""
        return 1 - self.judge(evidence).probability[: self.judge.schema.num_classes]

    def settled(self, view: View) -> Bool[Array, ""]:
        return (view.asked.sum() == 1) & ((self.scores(view) <= self.threshold).sum() == 1)

    def decide(self, view: View) -> Verdict:
        return self.judge(view).verdict


@dataclass(frozen=True)
class ConformalTriage(OnShortlist):
    """FRAC-MAS-style triage: escalates unless a split conformal set holds exactly one class.

    The judge and the agents are fitted on training items, and the threshold on validation items.

    Attributes:
        alpha: The first agent's set holds the label with probability at least `1 - alpha`. This is
            marginal coverage, and says nothing of the accuracy on items that are not escalated.
        max_stages: The most agents to ask.
    """

    alpha: float = 0.1
    max_stages: int = 3
    needs: ClassVar[tuple[Need, ...]] = ("classes",)

    def fit_shortlist(
        self, train: Items, validation: Items, params: EnvParams, key: PRNGKeyArray
    ) -> tuple[TriagePolicy, Metrics]:
        train = train.first_samples(1)
        judge = VoteJudge.fit(train, key, max_asks=self.max_stages, steps=400)
        accuracy = train.accuracy()

        def calibrated(policy: TriagePolicy, items: Items) -> TriagePolicy:
            scores = map_items(lambda item, _: label_score(policy, item), items)
            return policy.replace(threshold=conformal_threshold(scores, self.alpha))

        def build(cost_weight: Array, stages: Array) -> TriagePolicy:
            first = solo_utility(train, params.replace(cost_weight=cost_weight)).argmax()
            order = jnp.argsort(-accuracy.at[first].set(jnp.inf))
            return calibrated(TriagePolicy(order, stages, 0.0, judge), train[:2000])

        settings = grid(WEIGHT_LADDER[::2], range(2, self.max_stages + 1))
        policy = best_setting(build, settings, train, params, key)
        policy = calibrated(policy, validation.first_samples(1))
        return policy, {"threshold": jnp.asarray(policy.threshold)}


def label_score(policy: TriagePolicy, item: Items) -> Float[Array, ""]:
    """Returns the nonconformity score of an item's label, given the first agent's answer."""
    first = policy.order[item.available[policy.order, 0].argmax()]
    asked = item.available & jax.nn.one_hot(first, item.num_agents, dtype=bool)[:, None]
    scores = policy.scores(Evidence.of_cells(item, asked))
    return jnp.where(jnp.arange(len(scores)) == item.label, scores, 1).min()

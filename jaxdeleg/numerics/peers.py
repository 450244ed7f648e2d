"""Rules by which agents rank options or each other. They take NumPy or JAX arrays."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdeleg.errors import InputError
from jaxdeleg.numerics.array_api import AnyArray, namespace, product, ratio, repeat

Square = Float[AnyArray, "agent agent"]


def borda_points(
    preference: Float[AnyArray, "*ballot option"],
    listed: Bool[AnyArray, "*#ballot option"] | None = None,
    temperature: float = 0.0,
) -> Float[AnyArray, "*ballot option"]:
    """Returns the Borda count of each option on a ballot: how many options it beats, ties as half.

    Args:
        preference: A number for each option, where higher is better: probabilities, counts, or
            negated ranks.
        listed: Marks a shortlist. Other options get no points and are not counted.
        temperature: Above 0, each comparison is a sigmoid, and so differentiable.

    Returns:
        The points, in the shape of `preference`.
    """
    xp = namespace(preference)
    listed = xp.ones(preference.shape, bool) if listed is None else listed
    lead = preference[..., :, None] - preference[..., None, :]
    beats = (1 + (xp.tanh(lead / (2 * temperature)) if temperature else xp.sign(lead))) / 2
    return listed * ((beats * listed[..., None, :]).sum(-1) - 0.5)


def lead_over_unnamed(points: AnyArray, named: AnyArray, options: AnyArray) -> AnyArray:
    """Converts Borda points on a partial ballot to a lead over the options that it leaves out.

    The ballot lists `named` of the `options`, and the others tie for last place.
    """
    return points + (options - named + 1) / 2


def peer_merit(
    rating: Float[AnyArray, "*item judge author"],
    reputation: Float[AnyArray, "*item judge"],
    *,
    ranks: bool = False,
    median: bool = False,
) -> Float[AnyArray, "*item author"]:
    """Returns each author's mean rating by the others, weighted by their reputations.

    Args:
        rating: `rating[judge, author]` is what one agent thinks of another's answer. Ratings of
            oneself are ignored.
        reputation: The weight of each judge.
        ranks: Use each judge's ranks of the others, from 0 to 1, as scales may differ.
        median: Take the weighted median, which a minority of bad raters cannot move far.

    Returns:
        Each author's merit, or 0 if no other judge has any weight.
    """
    xp, agents = namespace(rating, reputation), rating.shape[-1]
    others = ~xp.eye(agents, dtype=bool)
    if ranks:
        rating = borda_points(rating, others) / max(agents - 2, 1)
    weight = reputation[..., :, None] * others
    total = weight.sum(-2)
    if not median:
        return ratio((weight * rating).sum(-2), total)
    order = xp.argsort(rating, -2)
    below = xp.take_along_axis(xp.broadcast_to(weight, rating.shape), order, -2).cumsum(-2)
    middle = (2 * below >= total[..., None, :]).argmax(-2, keepdims=True)
    return xp.take_along_axis(xp.sort(rating, -2), middle, -2)[..., 0, :] * (total > 0)


class Grades(NamedTuple):
    """Each agent's grade, and the most by which one more round would move one."""

    grade: Float[AnyArray, " agent"]
    residual: Float[AnyArray, ""]


def peerrank(
    grades: Square,
    alpha: float = 0.1,
    beta: float = 0.1,
    *,
    exposure: Square | None = None,
    iterations: int = 200,
) -> Grades:
    """Returns the PeerRank grades, in which good graders count more and accurate grading pays.

    See Walsh, "The PeerRank Method for Peer Assessment".

    Args:
        grades: From 0 to 1; `grades[i, j]` is what `j` gives to `i`.
        alpha: The step towards the mean grade received, weighted by the graders' own grades.
        beta: The step towards how closely an agent's grading matches the consensus.
        exposure: How much each grade counts; 0 where there is none. By default all count 1.
        iterations: The number of fixed-point steps.

    Returns:
        Each agent's `grade`, and the `residual` of one more step.
    """
    if not (alpha > 0 and beta >= 0 and alpha + beta <= 1):
        raise InputError(f"need alpha > 0, beta >= 0 and alpha + beta <= 1, not {alpha}, {beta}")
    xp = namespace(grades)
    counts = xp.ones_like(grades) if exposure is None else exposure
    counted = counts * grades

    def step(grade: AnyArray) -> AnyArray:
        received = ratio(product(counted, grade), product(counts, grade))
        fairness = ratio((counts * (1 - abs(grades - grade[:, None]))).sum(0), counts.sum(0))
        return (1 - alpha - beta) * grade + alpha * received + beta * fairness

    grade = repeat(step, ratio(counted.sum(1), counts.sum(1)), iterations)
    return Grades(grade, abs(step(grade) - grade).max())


class Consensus(NamedTuple):
    """The beliefs after consensus dynamics on a signed graph.

    Attributes:
        eigenvalues: Those of the signed Laplacian, in ascending order.
        balanced: Whether the smallest is 0. A connected graph then has at most two camps, which end
            with opposite beliefs. Otherwise all beliefs fade to 0, and a rule should abstain.
    """

    belief: Float[AnyArray, "agent *option"]
    eigenvalues: Float[AnyArray, " agent"]
    balanced: Bool[AnyArray, ""]


def signed_consensus(
    trust: Square, belief: Float[AnyArray, "agent *option"], time: float = np.inf
) -> Consensus:
    """Solves Altafini's consensus model `dx/dt = -L x` exactly, where `L` is the signed Laplacian.

    Args:
        trust: Symmetric edge weights. A negative weight is distrust.
        belief: Each agent's starting belief.
        time: When to read the beliefs. By default, in the limit.

    Returns:
        The beliefs at that time, and whether the graph is structurally balanced.
    """
    xp = namespace(trust, belief)
    eigenvalues, modes = xp.linalg.eigh(_laplacian(trust))
    lasting = eigenvalues <= 8 * len(trust) * xp.finfo(eigenvalues.dtype).eps * eigenvalues[-1]
    left = lasting if time == np.inf else xp.exp(-time * eigenvalues)
    return Consensus(product(modes * left, product(modes.T, belief)), eigenvalues, lasting[0])


def debate(trust: Square, belief: Float[AnyArray, "agent *option"], rounds: int) -> AnyArray:
    """Takes discrete, stable steps of the dynamics of `signed_consensus`.

    In a round, the agent with the greatest total edge weight moves halfway to what its peers imply.

    Args:
        trust: `trust[i, j]` is the influence of `j` on `i`. It need not be symmetric.
        belief: Each agent's starting belief.
        rounds: The number of steps.

    Returns:
        The beliefs after the last round.
    """
    laplacian = _laplacian(trust)
    change = ratio(laplacian, 2 * laplacian.diagonal().max())
    return repeat(lambda belief: belief - product(change, belief), belief, rounds)


def peerrank_weights(agreed: Square, shared: Square) -> Float[AnyArray, " agent"]:
    """Returns PeerRank grades when one agent's grade of another is how often they agree.

    Args:
        agreed: On how many items two agents gave the same answer.
        shared: On how many both answered.
    """
    xp = namespace(agreed)
    own = xp.eye(len(agreed), dtype=bool)
    agreed, shared = agreed * ~own, shared * ~own
    # One item's worth of the pool's agreement gives a grade to those who never meet anyone.
    usual = (agreed.sum() + 1) / (shared.sum() + 1)
    return peerrank(xp.where(own, usual, ratio(agreed, shared)), exposure=shared + own).grade


def consensus_weights(
    agreed: Square, shared: Square, options: AnyArray, rounds: int = 20
) -> Float[AnyArray, " agent"]:
    """Returns each agent's weight in the mean belief after a `debate`.

    Two agents' trust is their rate of agreement above chance. Because trust is symmetric, the
    weights are the result of debating a belief of 1 held by every agent.
    """
    trust = (agreed - shared / options) / (shared + 2)
    return debate(trust, namespace(trust).ones_like(trust[0]), rounds)


def _laplacian(trust: Square) -> Square:
    xp = namespace(trust)
    trust = trust * (1 - xp.eye(len(trust)))
    return xp.diag(abs(trust).sum(1)) - trust

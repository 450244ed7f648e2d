"""All extreme Nash equilibria of a two-player game."""

import functools
import math
import operator

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxdeleg.checks import check_shape, check_size
from jaxdeleg.errors import InputError
from jaxdeleg.games.equilibria import vertices
from jaxdeleg.games.equilibria.vertices import ALL_BITS, Bits
from jaxdeleg.numerics.batching import in_chunks
from jaxdeleg.numerics.linear import with_implicit_gradient
from jaxdeleg.numerics.precision import binary_scale, gap_tolerance
from jaxdeleg.numerics.solving import Numbers, matmul, select, solver
from jaxdeleg.numerics.status import status_of
from jaxdeleg.numerics.xla import stored

MAX_BASES = 13_000  # An 8x8 game has 12,869.
MAX_ACTIONS = 64
_ALTERNATIVE = "Use logit_equilibrium, pure_nash, zero_sum or correlated_equilibrium."


class Equilibria(struct.PyTreeNode):
    """A list of equilibria in a fixed number of slots: valid ones first, then zeros."""

    row: Float[Array, "slots rows"]
    col: Float[Array, "slots columns"]
    payoffs: Float[Array, "slots 2"]
    valid: Bool[Array, " slots"]
    count: Int[Array, ""]  # How many there are, even if they do not all fit.
    complete: Bool[Array, ""]  # Whether the list is proven to be all extreme equilibria.
    degenerate: Bool[Array, ""]  # Whether some mix of k actions has over k best responses.
    gap: Float[Array, ""]  # The most that a player gains by leaving a listed equilibrium.
    status: Int[Array, ""]


@solver("row_payoffs", "col_payoffs", static=("max_equilibria",))
def nash(
    row_payoffs: Numbers, col_payoffs: Numbers, *, max_equilibria: int | None = None
) -> Equilibria:
    """Returns every extreme Nash equilibrium of a two-player game, each once.

    A degenerate game can have whole segments of equilibria; their corners are listed. Gradients
    follow each equilibrium on its supports. They are true derivatives unless the game is
    degenerate, and zero for an equilibrium that its supports do not determine and for padding.

    It enumerates the vertices of both players' best-response polytopes.

    Args:
        row_payoffs: [rows, columns], to the player who picks the row.
        col_payoffs: [rows, columns], to the player who picks the column.
        max_equilibria: The number of slots; fewer save time and memory. The default is one per pair
            of supports, up to four times what a non-degenerate game could need. A list that does
            not fit is cut short, with `complete` false and status `FAILED`.

    Returns:
        The equilibria in fixed slots, of which the first `count` are `valid`.

    Example:
        >>> import jaxdeleg as jd
        >>> found = jd.games.nash([[3, 0], [5, 1]], [[3, 5], [0, 1]])  # The prisoner's dilemma.
        >>> int(found.count), found.row[0].tolist(), found.col[0].tolist()
        (1, [0.0, 1.0], [0.0, 1.0])
    """
    rows, columns = check_shape("row_payoffs", row_payoffs, rows=None, columns=None)
    check_shape("col_payoffs", col_payoffs, rows=rows, columns=columns)
    what = f"Listing the equilibria of a {rows}x{columns} game"
    bases = math.comb(rows + columns, rows) - 1
    check_size(what, bases, "linear systems a player", MAX_BASES, _ALTERNATIVE)
    check_size(what, max(rows, columns), "actions a player", MAX_ACTIONS, _ALTERNATIVE)
    if max_equilibria is None:
        most = max(vertices.most_vertices(rows, columns), vertices.most_vertices(columns, rows))
        max_equilibria = min(bases, 4 * most)
    elif max_equilibria < 1:
        raise InputError(f"max_equilibria must be at least 1, not {max_equilibria}.")

    kernel = functools.partial(_enumerate, slots=max_equilibria)
    found = in_chunks(kernel, footprint=bases + 256)(row_payoffs, col_payoffs)
    return _with_gradients(found, row_payoffs, col_payoffs)


def _enumerate(
    row_payoffs: Float[Array, "games rows columns"],
    col_payoffs: Float[Array, "games rows columns"],
    slots: int,
) -> Equilibria:
    """Solves a chunk of games. Two vertices are an equilibrium if no action is slack in both."""
    games, rows, columns = row_payoffs.shape
    # Each player's payoffs as [the other's action, own action, game].
    to_row, to_col = stored((row_payoffs.transpose(2, 1, 0), col_payoffs.transpose(1, 2, 0)))
    row_minors, row_doubts = vertices.shared_minors(to_col)
    col_minors, col_doubts = vertices.shared_minors(to_row)
    row_slack = vertices.slack_constraints(row_minors, rows, columns, first_bit=0)
    col_slack = vertices.slack_constraints(col_minors, columns, rows, first_bit=rows)
    degenerate = _has_tie(row_slack, columns) | _has_tie(col_slack, rows)
    # Without ties, a vertex can only pair with the other player's vertex at the same basis.
    mirror = vertices.mirrored_bases(rows, columns)
    paired = _disjoint(row_slack, tuple(vertices.take(word, mirror) for word in col_slack))
    candidates = _keep(paired | degenerate, row_slack)
    count, row_keys, col_keys = _match(candidates, col_slack, degenerate, slots)

    def depends_on_uncertain_sign() -> Bool[Array, " games"]:
        row_open, row_doubt = vertices.doubtful_bases(row_minors, row_doubts, rows, columns)
        col_open, col_doubt = vertices.doubtful_bases(col_minors, col_doubts, columns, rows)
        return (row_open & col_open[mirror] & (row_doubt | col_doubt[mirror])).any(0)

    any_doubt = row_doubts.any() | col_doubts.any()
    in_doubt = jax.lax.cond(any_doubt, depends_on_uncertain_sign, lambda: jnp.zeros(games, bool))

    def fill_slot(slot: Array, filled: tuple[Array, Array]) -> tuple[Array, Array]:
        row = vertices.mix_at(row_minors, rows, columns, _basis(row_slack, row_keys, slot))
        col = vertices.mix_at(col_minors, columns, rows, _basis(col_slack, col_keys, slot))
        row_payoff, row_gain = _payoff_and_gain(to_row, row, col)
        col_payoff, col_gain = _payoff_and_gain(to_col, col, row)
        entry = jnp.concatenate([row, col, row_payoff[None], col_payoff[None]])
        gains = jnp.where(slot < count, jnp.stack([row_gain, col_gain]), 0)
        entries = filled[0].at[slot].set(jnp.where(slot < count, entry, 0))
        return entries, jnp.maximum(filled[1], gains)

    no_entries = jnp.zeros((slots, rows + columns + 2, games), to_row.dtype)
    empty = no_entries, jnp.zeros((2, games), to_row.dtype)
    entries, gains = jax.lax.fori_loop(0, jnp.minimum(count.max(), slots), fill_slot, empty)
    row, col, payoffs = jnp.split(entries.transpose(2, 0, 1), [rows, rows + columns], axis=-1)

    spreads = jnp.stack([vertices.spread(to_row), vertices.spread(to_col)])
    finite = jnp.isfinite(spreads).all(0)
    # A game without ties has an odd number of equilibria: an even count means lost precision.
    complete = finite & (count > 0) & (count <= slots) & (degenerate | (count % 2 == 1))
    complete &= ~in_doubt & jnp.all(gains <= gap_tolerance(gains) * spreads, axis=0)
    status = status_of(complete)
    valid = (jnp.arange(slots) < count[:, None]) & finite[:, None]
    row, col, payoffs = (jnp.where(finite[:, None, None], x, 0) for x in (row, col, payoffs))
    count = jnp.where(finite, count, 0)
    gap = jnp.where(count > 0, gains.max(0), jnp.inf)
    return Equilibria(row, col, payoffs, valid, count, complete, degenerate, gap, status)


def _has_tie(slack: Bits, expected: int) -> Bool[Array, " games"]:
    """Returns whether some vertex has fewer slack constraints than its basis leaves free."""
    return functools.reduce(jnp.add, map(jax.lax.population_count, slack)).min(0) < expected


def _disjoint(first: Bits, second: Bits) -> Array:
    return functools.reduce(operator.or_, map(operator.and_, first, second)) == 0


def _keep(mask: Array, slack: Bits) -> Bits:
    return tuple(jnp.where(mask, word, ALL_BITS) for word in slack)


def _next_vertex(slack: Bits, after: Bits, allowed: Array | bool = True) -> Bits:
    """Returns the least allowed bit set above `after`, or all bits. Repeats are thereby skipped."""
    above = slack[-1] > after[-1]
    for word, bound in zip(slack[-2::-1], after[-2::-1], strict=True):
        above = (word > bound) | ((word == bound) & above)
    allowed &= above
    least = []
    for word in slack:
        least.append(jnp.where(allowed, word, ALL_BITS).min(0))
        allowed &= word == least[-1]
    return tuple(least)


def _match(
    row_slack: Bits, col_slack: Bits, degenerate: Array, slots: int
) -> tuple[Array, Bits, Bits]:
    """Walks through all pairs of vertices in equilibrium. Returns their number and their bits."""
    games = row_slack[0].shape[1]
    start = tuple(jnp.zeros(games, jnp.uint32) for _ in row_slack)

    def exists(vertex: Bits) -> Array:
        return vertex[-1] != ALL_BITS  # The last word always has a spare bit.

    def step(state: tuple) -> tuple:
        row, col, count, keys = state
        col = _next_vertex(col_slack, col, _disjoint(row, col_slack))
        matched = exists(col)
        here = matched & (jnp.arange(slots)[:, None] == count)
        keys = select(here, (row, col), keys)
        onward = (_next_vertex(row_slack, row), start)
        more_partners = matched & degenerate
        row, col = select(more_partners, (row, col), onward)
        return row, col, count + matched, keys

    no_keys = tuple(jnp.zeros((slots, games), jnp.uint32) for _ in row_slack)
    state = (_next_vertex(row_slack, start), start, jnp.zeros(games, jnp.int32), (no_keys, no_keys))
    *_, count, keys = jax.lax.while_loop(lambda state: exists(state[0]).any(), step, state)
    return count, *keys


def _basis(slack: Bits, keys: Bits, slot: Array) -> Int[Array, " games"]:
    """Returns the first basis of the vertex that a slot holds."""
    same = functools.reduce(operator.and_, [a == b[slot] for a, b in zip(slack, keys, strict=True)])
    return jnp.where(same, jnp.arange(len(same), dtype=jnp.int32)[:, None], len(same) - 1).min(0)


def _payoff_and_gain(
    payoffs: Float[Array, "other own games"],
    own: Float[Array, "own games"],
    other: Float[Array, "other games"],
) -> tuple[Array, Array]:
    """Returns a player's expected payoff, and what the best deviation would add to it."""
    base = payoffs[0, 0]  # Taken off first, so that a large shift costs no digits of the gain.
    values = functools.reduce(jnp.add, (payoffs - base) * other[:, None])
    expected = functools.reduce(jnp.add, values * own)
    return base + expected, functools.reduce(jnp.maximum, values) - expected


@jax.custom_jvp
def _with_gradients(found: Equilibria, row_payoffs: Array, col_payoffs: Array) -> Equilibria:
    return found


@_with_gradients.defjvp
def _follow_supports(primals: tuple, tangents: tuple) -> tuple[Equilibria, Equilibria]:
    """Differentiates the equations of indifference. A call without gradients never builds them."""
    found = primals[0]

    def moved(row_payoffs: Array, col_payoffs: Array) -> tuple[Array, Array, Array]:
        col = jax.vmap(_indifferent_mix, (None, 0, 0))(row_payoffs, found.row, found.col)
        row = jax.vmap(_indifferent_mix, (None, 0, 0))(col_payoffs.T, found.col, found.row)
        both = jnp.nan_to_num(jnp.stack([row_payoffs, col_payoffs]))
        return row, col, jnp.einsum("si,pij,sj->sp", row, both, col, precision="highest")

    _, (row, col, payoffs) = jax.jvp(moved, primals[1:], tangents[1:])
    return _with_gradients(*primals), tangents[0].replace(row=row, col=col, payoffs=payoffs)


def _indifferent_mix(
    payoffs: Float[Array, "own other"], own: Float[Array, " own"], other: Float[Array, " other"]
) -> Float[Array, " other"]:
    """Returns `other`, as the mix on its support under which the support of `own` ties."""
    played, used = own > 0, other > 0
    inside = played[:, None] & used
    anchor = payoffs[jnp.argmax(played)]
    gains = jnp.where(inside, payoffs - anchor, 0)
    gains /= binary_scale(jnp.abs(gains).max())
    # The t-th action in use gets the equation of the t-th action played; the first, the total.
    equation = jnp.argsort(~played)[jnp.clip(jnp.cumsum(used) - 1, 0, len(own) - 1)]
    first = jnp.arange(len(other)) == jnp.argmax(used)
    square = played.sum() == used.sum()

    def residual(mix: Array) -> Array:
        ties = jnp.where(first, mix.sum() - 1, matmul(gains, mix)[equation])
        return jnp.where(used & square, ties, mix - other)

    return with_implicit_gradient(residual, other)

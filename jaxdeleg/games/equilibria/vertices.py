"""The vertices of a best-response polytope, from determinants that all of them share.

One player mixes over the rows of the *other* player's payoffs. The mix `x` and the other's best
payoff `v` obey one constraint per action: `x[i] >= 0` for a row and `v >= x @ payoffs[:, j]` for a
column. A basis is a support of k rows with k columns that tie as best responses. By Cramer's rule,
the slack of each remaining constraint is a minor of the payoffs bordered by a row of ones, up to a
factor common to the basis. So no system is solved: each minor is expanded once from the next
smaller ones, and a basis is a vertex when its slacks share a sign. Nothing is divided, so all bases
that meet at a tie see the same zero.

Rounded payoffs, such as 0.1, tie when a minor is lost in rounding. Whole-number payoffs are treated
as exact: their minors are also computed in wrapping integers, which are exact wherever floating
point shows that the result is small, however many digits cancelled on the way.

Arrays here hold a chunk of games on their last axis, which the compiler turns into SIMD lanes.
"""

import functools
import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxdeleg.numerics.precision import binary_scale, tie_tolerance
from jaxdeleg.numerics.xla import stored

# A set of constraints as bits, 32 to a word. A vertex is known by its slack constraints.
Bits = tuple[UInt32[Array, "..."], ...]
ALL_BITS = np.uint32(2**32 - 1)


class _Expansion(NamedTuple):
    """For each term of each minor of one size: its payoff cell and its smaller minor."""

    cell: Int[np.ndarray, "terms minors"]
    smaller: Int[np.ndarray, "terms minors"]


class _Tables(NamedTuple):
    """Index tables for one shape of game. Each basis leaves `columns` constraints free."""

    expansions: list[_Expansion]
    constraint: Int[np.ndarray, "columns bases"]  # Rows come first, then columns.
    minor: Int[np.ndarray, "columns bases"]  # The minor that is this constraint's slack,
    sign: Int[np.ndarray, "columns bases"]  # after multiplying by this sign.
    weight: Int[np.ndarray, "rows bases"]  # The minor that weighs each row; 0 is the zero minor.


_Block = tuple[tuple[int, ...], tuple[int, ...]]  # Some rows and some columns.


def _blocks(rows: int, columns: int, height: int, width: int) -> list[_Block]:
    tops = itertools.combinations(range(rows), height)
    return list(itertools.product(tops, itertools.combinations(range(columns), width)))


def _bases(rows: int, columns: int) -> list[_Block]:
    sizes = range(1, min(rows, columns) + 1)
    return [basis for size in sizes for basis in _blocks(rows, columns, size, size)]


def _without(items: tuple[int, ...], position: int) -> tuple[int, ...]:
    return items[:position] + items[position + 1 :]


@functools.cache
def _tables(rows: int, columns: int) -> _Tables:
    levels = [_blocks(rows, columns, size, size + 1) for size in range(min(rows, columns - 1) + 1)]
    expansions = []
    for below, level in itertools.pairwise(levels):
        place = {minor: index for index, minor in enumerate(below)}
        cell = [[top[-1] * columns + j for j in side] for top, side in level]
        smaller = [
            [place[top[:-1], _without(side, t)] for t in range(len(side))] for top, side in level
        ]
        expansions.append(_Expansion(np.array(cell).T, np.array(smaller).T))

    place = {minor: index for index, minor in enumerate(itertools.chain(*levels), start=1)}
    bases = _bases(rows, columns)
    weight = np.zeros((rows, len(bases)), np.int32)
    slacks = []
    for index, (support, tied) in enumerate(bases):
        free = []
        for position, i in enumerate(support):
            weight[i, index] = place[_without(support, position), tied]
            free.append((i, weight[i, index], (-1) ** (len(support) + position)))
        for j in sorted(set(range(columns)) - set(tied)):
            wider = tuple(sorted((*tied, j)))
            free.append((rows + j, place[support, wider], (-1) ** wider.index(j)))
        slacks.append(free)
    constraint, minor, sign = np.array(slacks, np.int32).T
    return _Tables(expansions, constraint, minor, sign, weight)


def mirrored_bases(rows: int, columns: int) -> Int[np.ndarray, " bases"]:
    """Returns, for each basis, where the other player's list has the same rows and columns."""
    place = {basis: index for index, basis in enumerate(_bases(columns, rows))}
    return np.array([place[tied, support] for support, tied in _bases(rows, columns)])


def most_vertices(rows: int, columns: int) -> int:
    """Returns the most vertices that a mix over `rows` can have, by the upper bound theorem."""
    facets = rows + columns
    halves = ((rows + 1) // 2, rows // 2 + 1)
    return sum(math.comb(facets - half, columns) for half in halves) - 1


def take(array: Array, indices: Int[np.ndarray, "..."]) -> Array:
    """Returns the given slices of the first axis, without a check of bounds."""
    rows = array.at[indices.astype(np.int32)]
    return rows.get(mode="promise_in_bounds", wrap_negative_indices=False)


def spread(payoffs: Float[Array, "rows columns games"]) -> Float[Array, " games"]:
    """Returns each game's largest payoff less its smallest; not finite if any payoff is not."""
    cells = payoffs.reshape(-1, payoffs.shape[-1])
    return jnp.where(jnp.isfinite(cells), cells, jnp.inf).max(0) - cells.min(0)


def shared_minors(
    payoffs: Float[Array, "rows columns games"],
) -> tuple[Float[Array, "minors games"], Bool[Array, "minors games"]]:
    """Returns a zero and then every bordered minor, and marks those whose sign is uncertain.

    A minor that is smaller than its rounding error is set to zero. That counts as a tie if the
    payoffs were rounded themselves, and as uncertain otherwise.
    """
    rows, columns, games = payoffs.shape
    expansions = _tables(rows, columns).expansions
    cells = payoffs.reshape(rows * columns, games)
    unit, exact = _common_unit(cells)
    # Scale so that the largest minors come close to overflow, far from underflow.
    headroom = 2.0 ** ((jnp.finfo(cells.dtype).maxexp - 32) // max(len(expansions), 2))
    scale = binary_scale(spread(payoffs))
    cells, unit = (values / scale * min(headroom, 2.0**40) for values in (cells, unit))
    first = [jnp.zeros((1, games), cells.dtype), jnp.ones((columns, games), cells.dtype)]

    def with_ties() -> tuple[Array, Array]:
        levels = list(first)
        for expansion in expansions:
            levels.append(_expand(expansion, cells, levels[-1])[0])
        minors = jnp.concatenate(levels)
        return minors, jnp.zeros(minors.shape, bool)

    def with_integers() -> tuple[Array, Array]:
        info = jnp.finfo(cells.dtype)
        integer, reach = f"int{info.bits}", 2.0 ** (info.bits - 2)
        whole = jnp.where(exact, cells / unit, 0).astype(integer)
        levels, doubts = list(first), [level < 0 for level in first]
        residues, error, step = first[-1].astype(integer), 0 * first[-1], unit
        for expansion in expansions:
            tied, minors, error = _expand(expansion, cells, levels[-1], error)
            pairs = zip(expansion.cell, expansion.smaller, strict=True)
            terms = [take(whole, cell) * take(residues, smaller) for cell, smaller in pairs]
            residues = _alternating_sum(terms)
            lost = jnp.abs(minors) <= error
            # Only by a chance of one in 2**32 is a lost minor's residue 0, and the minor not.
            known = (jnp.abs(minors) + error < reach * step) | (lost & (residues == 0))
            minors = jnp.where(known, residues * step, jnp.where(lost, 0, minors))
            error = jnp.where(known, 0, jnp.where(lost, 2 * error, error))
            level, error, residues, doubt = stored(
                (jnp.where(exact, minors, tied), error, residues, exact & lost & ~known)
            )
            levels.append(level)
            doubts.append(doubt)
            step *= unit
        return jnp.concatenate(levels), jnp.concatenate(doubts)

    return stored(jax.lax.cond(exact.any(), with_integers, with_ties))


def _expand(
    expansion: _Expansion, cells: Array, below: Array, error_below: Array | None = None
) -> tuple[Array, Array, Array]:
    """Returns the next larger minors: with near ties at 0, as computed, and an error bound."""
    entries = [take(cells, cell) for cell in expansion.cell]
    # The row of ones lets any constant be taken off a row. The second largest entry keeps
    # the digits of the entries that matter beside one huge prize or many huge penalties.
    centre = _second_largest(entries)
    pairs = list(zip([entry - centre for entry in entries], expansion.smaller, strict=True))
    terms = [entry * take(below, smaller) for entry, smaller in pairs]
    minors = _alternating_sum(terms)
    size = functools.reduce(jnp.add, map(jnp.abs, terms))
    error = (len(terms) + 2) / 2 * jnp.finfo(cells.dtype).eps * size
    if error_below is not None:
        error += sum(jnp.abs(entry) * take(error_below, smaller) for entry, smaller in pairs)
    tied = jnp.where(jnp.abs(minors) > tie_tolerance(cells) * size, minors, 0)
    return stored(tied), minors, error


def _alternating_sum(terms: list[Array]) -> Array:
    return functools.reduce(jnp.add, terms[::2]) - functools.reduce(jnp.add, terms[1::2])


def _common_unit(
    cells: Float[Array, "cells games"],
) -> tuple[Float[Array, " games"], Bool[Array, " games"]]:
    """Returns the largest power of two that divides all payoffs, and whether they look unrounded.

    They do if they are whole numbers, or if the largest has three binary digits to spare.
    """
    info, sizes = jnp.finfo(cells.dtype), jnp.abs(cells)
    bits = jax.lax.bitcast_convert_type(sizes, f"int{info.bits}")
    last_digit = sizes - jax.lax.bitcast_convert_type(bits & (bits - 1), cells.dtype)
    last_digit = jnp.where(sizes == binary_scale(sizes), sizes, last_digit)
    unit, largest = jnp.where(sizes > 0, last_digit, jnp.inf).min(0), sizes.max(0)
    unrounded = (unit >= 1) | (unit >= 8 * info.eps * largest)
    return unit, unrounded & (largest > 0) & (largest < unit * 2.0**info.bits / 2)


def doubtful_bases(
    minors: Float[Array, "minors games"], doubts: Array, rows: int, columns: int
) -> tuple[Bool[Array, "bases games"], Bool[Array, "bases games"]]:
    """Marks the bases that may be vertices, and those with a slack whose sign is in doubt."""
    tables = _tables(rows, columns)
    slacks = take(minors, tables.minor) * tables.sign[..., None].astype(minors.dtype)
    return (slacks >= 0).all(0) | (slacks <= 0).all(0), take(doubts, tables.minor).any(0)


def _second_largest(entries: list[Array]) -> Array:
    first, second = jnp.maximum(*entries[:2]), jnp.minimum(*entries[:2])
    for entry in entries[2:]:
        first, second = jnp.maximum(first, entry), jnp.maximum(second, jnp.minimum(first, entry))
    return second


def slack_constraints(
    minors: Float[Array, "minors games"], rows: int, columns: int, first_bit: int
) -> Bits:
    """Returns each basis's slack constraints, [bases, games]; all bits if it is no vertex.

    Constraint `c` gets bit `(first_bit + c) % (rows + columns)`, so that two players can give
    each action the same bit.
    """
    tables = _tables(rows, columns)
    word, shift = np.divmod((first_bit + tables.constraint) % (rows + columns), 32)
    slacks = [
        take(minors, minor) * sign[:, None].astype(minors.dtype)
        for minor, sign in zip(tables.minor, tables.sign, strict=True)
    ]
    positive = functools.reduce(jnp.logical_or, [slack > 0 for slack in slacks])
    negative = functools.reduce(jnp.logical_or, [slack < 0 for slack in slacks])
    words = []
    for index in range((rows + columns) // 32 + 1):
        bits = ((word == index).astype(np.uint32) << shift.astype(np.uint32))[..., None]
        marked = sum(jnp.where(slack != 0, bit, 0) for slack, bit in zip(slacks, bits, strict=True))
        words.append(jnp.where(positive != negative, marked, ALL_BITS))
    return tuple(words)


def mix_at(
    minors: Float[Array, "minors games"], rows: int, columns: int, basis: Int[Array, " games"]
) -> Float[Array, "rows games"]:
    """Returns the mixed strategy at one feasible basis of each game."""
    index = jnp.asarray(_tables(rows, columns).weight).at[:, basis].get(mode="clip")
    weights = jnp.abs(jnp.take_along_axis(minors, index, axis=0, mode="clip"))
    return weights / sum(weights)

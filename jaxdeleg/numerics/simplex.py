"""The simplex method on a dense tableau, in fixed shapes.

There is one pivoting routine, the dual simplex method. Run on a problem it makes the basis
feasible; run on the problem's dual it makes the basis optimal. After each round the tableau is
rebuilt from the inputs, so that no verdict rests on accumulated rounding.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import lu_factor, lu_solve
from jaxtyping import Array, Bool, Float, Int

from jaxdeleg.numerics.lapack import call_lapack
from jaxdeleg.numerics.precision import tie_tolerance
from jaxdeleg.numerics.solving import matmul

_MAX_ROUNDS = 8


class Tableau(NamedTuple):
    """Minimise `cost @ nonbasic` while `basic = rhs - matrix @ nonbasic` and all are >= 0.

    The problem's n variables are numbered first, then the slacks of its m constraints.
    """

    table: Float[
        Array, "rows columns"
    ]  # The matrix, with rhs as a last column and cost as a last row.
    basic: Int[Array, " m"]
    nonbasic: Int[Array, " n"]

    @classmethod
    def of(cls, cost: Array, matrix: Array, rhs: Array) -> "Tableau":
        """Returns the tableau at x = 0 of: minimise `cost @ x`, `matrix @ x <= rhs`, `x >= 0`."""
        table = jnp.vstack([jnp.column_stack([matrix, rhs]), jnp.pad(cost, (0, 1))])
        variables = jnp.arange(sum(matrix.shape), dtype=jnp.int32)
        return cls(table, variables[len(cost) :], variables[: len(cost)])

    def dual(self) -> "Tableau":
        """Returns the dual problem at the same basis."""
        m, n = len(self.basic), len(self.nonbasic)
        signs = np.pad(np.full((n, m), -1, self.table.dtype), (0, 1), constant_values=1)
        basic, nonbasic = (jnp.where(v < n, v + m, v - n) for v in (self.nonbasic, self.basic))
        return Tableau(self.table.T * signs, basic, nonbasic)

    def point(self) -> Float[Array, " n"]:
        """Returns the problem's variables at this basis."""
        is_basic = self.basic[:, None] == jnp.arange(len(self.nonbasic))
        return jnp.where(is_basic, self.table[:-1, -1:], 0).sum(0)

    def lines(self, variables: Int[Array, " k"]) -> Float[Array, "k columns"]:
        """Returns `[G, h]` such that these variables are `h - G @ x`. For a tableau at x = 0."""
        n = len(self.nonbasic)
        bounds = -jax.nn.one_hot(variables, n + 1, dtype=self.table.dtype)
        return jnp.where(variables[:, None] < n, bounds, self.table[jnp.maximum(variables - n, 0)])


class Outcome(NamedTuple):
    """The final tableau, and whether it proves the problem or its dual infeasible."""

    tableau: Tableau
    infeasible: Bool[Array, ""]
    dual_infeasible: Bool[Array, ""]


_Round = tuple[Outcome, Array, Array, Array]
"""The outcome so far, whether to run another round, the pivots left, and the rounds done."""


def optimise(start: Tableau, max_pivots: Int[Array, ""]) -> Outcome:
    """Pivots until the basis is optimal or proves that none is. Entries should be near 1."""

    def one_round(state: _Round) -> _Round:
        outcome, _, pivots_left, rounds = state
        nudge = 16 * tie_tolerance(start.table) / (1 << rounds).astype(start.table.dtype)
        tableau, pivots_left, hopeless = _make_feasible(outcome.tableau, nudge, pivots_left, False)
        dual, pivots_left, _ = _make_feasible(tableau.dual(), nudge, pivots_left, hopeless)
        tableau = _rebuild(start, dual.dual())
        worst, dual_worst = (_violations(side.table).min() for side in (tableau, tableau.dual()))
        can_move = _is_repairable(worst) | ((worst == 0) & _is_repairable(dual_worst))
        again = can_move & (pivots_left > 0) & (rounds + 1 < _MAX_ROUNDS)
        outcome = Outcome(tableau, worst == -jnp.inf, dual_worst == -jnp.inf)
        return outcome, again, pivots_left, rounds + 1

    no = jnp.bool_(False)
    state = (Outcome(start, no, no), ~no, max_pivots, jnp.int32(0))
    return jax.lax.while_loop(lambda state: state[1], one_round, state)[0]


def _usable(rows: Float[Array, "*rows n"], norm: Array) -> Bool[Array, "*rows n"]:
    """Marks the entries that can raise their row's variable and are too large to be noise."""
    return rows < -tie_tolerance(rows) * norm


def _norm(rows: Float[Array, "*rows n"]) -> Float[Array, "*rows"]:
    return jnp.sqrt(1 + jnp.sum(rows**2, -1))


def _violations(table: Array) -> Float[Array, " m"]:
    """Returns how far each constraint is from holding, as a distance below 0.

    It is 0 within rounding, and -inf for a clear violation that no pivot can repair.
    """
    matrix, norm = table[:-1, :-1], _norm(table[:-1, :-1])
    distance, tolerance = table[:-1, -1] / norm, tie_tolerance(table)
    repairable = jnp.where(distance < -tolerance / 4, distance, 0)
    hopeless = jnp.where(distance < -8 * tolerance, -jnp.inf, 0)
    return jnp.where(_usable(matrix.min(-1), norm), repairable, hopeless)


def _is_repairable(violation: Array) -> Array:
    return (violation < 0) & (violation > -jnp.inf)


def _make_feasible(
    tableau: Tableau, perturbation: Array, pivots_left: Array, skip: Array | bool
) -> tuple[Tableau, Array, Array]:
    """Runs the dual simplex method. Also returns the pivots left, and whether it gave up.

    It is guided by the costs clipped at 0, which lets it start from any basis. They are slightly
    perturbed, which breaks the ties that could make it cycle.
    """
    uneven = 1 + np.sqrt(np.arange(2, tableau.table.shape[1] + 2) * np.pi) % 1
    guide = jnp.maximum(tableau.table[-1], 0) + perturbation * uneven.astype(perturbation.dtype)
    guided = tableau._replace(table=jnp.vstack([tableau.table[:-1], guide, tableau.table[-1]]))

    def step(state: tuple[Tableau, Array, Array, Array]) -> tuple[Tableau, Array, Array, Array]:
        tableau, pivots_left, *_ = state
        violations = _violations(tableau.table[:-1])
        row = jnp.argmin(violations)
        entries, guide = tableau.table[row, :-1], jnp.maximum(tableau.table[-2, :-1], 0)
        usable = _usable(entries, _norm(entries))
        # Harris's rule: of the columns that nearly pass the ratio test, take the largest pivot.
        longest = jnp.where(usable, (guide + perturbation / 16) / -entries, jnp.inf).min()
        column = jnp.argmin(jnp.where(usable & (guide / -entries <= longest), entries, 0))
        going = _is_repairable(violations[row]) & (pivots_left > 0)
        return _pivot(tableau, row, column, going), pivots_left - going, going, violations[row] < 0

    state = (guided, pivots_left, ~jnp.asarray(skip), jnp.asarray(skip))
    guided, pivots_left, _, gave_up = jax.lax.while_loop(lambda state: state[2], step, state)
    table = jnp.vstack([guided.table[:-2], guided.table[-1]])
    return guided._replace(table=table), pivots_left, gave_up


def _pivot(tableau: Tableau, row: Array, column: Array, going: Array) -> Tableau:
    """Swaps one basic with one nonbasic variable, if `going`."""
    table, basic, nonbasic = tableau
    in_row = going & (jnp.arange(table.shape[0]) == row)
    in_column = going & (jnp.arange(table.shape[1]) == column)
    new_row = jnp.where(going, jnp.where(in_column, 1, table[row]) / table[row, column], 0)
    rest = jnp.where(in_column, 0, table) - table[:, column, None] * new_row
    # Where only rounding is left of a difference, it is exactly zero.
    rest = jnp.where(jnp.abs(rest) > tie_tolerance(table) * jnp.abs(table) * ~in_column, rest, 0)
    return Tableau(
        jnp.where(in_row[:, None], new_row, rest),
        jnp.where(in_row[: len(basic)], nonbasic[column], basic),
        jnp.where(in_column[:-1], basic[row], nonbasic),
    )


def _rebuild(start: Tableau, current: Tableau) -> Tableau:
    """Computes the tableau at the current basis afresh, by factorising the smaller side."""
    if len(start.nonbasic) > len(start.basic):
        return _rebuild(start.dual(), current.dual()).dual()
    tight = start.lines(current.nonbasic)
    loose = jnp.vstack([start.lines(current.basic), start.table[-1]])

    def eliminate(tight: Array, loose: Array) -> tuple[Array, Array]:
        factors = lu_factor(tight[:, :-1])
        matrix = -lu_solve(factors, loose[:, :-1].T, trans=1).T
        return matrix, loose[:, -1] - matmul(loose[:, :-1], lu_solve(factors, tight[:, -1]))

    matrix, rhs = call_lapack(eliminate, tight, loose)
    return current._replace(table=jnp.column_stack([matrix, rhs]))

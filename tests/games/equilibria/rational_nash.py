"""An oracle for the extreme equilibria of a two-player game, in rational arithmetic.

It shares nothing with the solver: it walks each best-response polytope by pivoting on fractions.
"""

from fractions import Fraction

import numpy as np


def _vertices(matrix):
    """Maps each vertex of {x >= 0, matrix @ x <= 1} but the origin to its tight constraints."""
    height, width = len(matrix), len(matrix[0])
    lowest = min(map(min, matrix))
    start = [
        [Fraction(entry - lowest + 1) for entry in line]
        + [Fraction(int(i == k)) for k in range(height)]
        + [Fraction(1)]
        for i, line in enumerate(matrix)
    ]
    slacks = tuple(range(width, width + height))
    found, seen, stack = {}, {frozenset(slacks)}, [(slacks, start)]
    while stack:
        basis, table = stack.pop()
        level = {variable: line[-1] for variable, line in zip(basis, table, strict=True)}
        point = [level.get(variable, 0) for variable in range(width)]
        if any(point):
            tight = {variable for variable in range(width + height) if not level.get(variable)}
            found[tuple(entry / sum(point) for entry in point)] = tight
        for entering in set(range(width + height)) - set(basis):
            ratios = {
                i: line[-1] / line[entering] for i, line in enumerate(table) if line[entering] > 0
            }
            for i in (i for i, ratio in ratios.items() if ratio == min(ratios.values())):
                moved = (*basis[:i], entering, *basis[i + 1 :])
                if frozenset(moved) not in seen:
                    seen.add(frozenset(moved))
                    stack.append((moved, _pivot(table, i, entering)))
    return found


def _pivot(table, row, column):
    unit = [entry / table[row][column] for entry in table[row]]
    return [
        unit
        if i == row
        else [a - line[column] * b if b else a for a, b in zip(line, unit, strict=True)]
        for i, line in enumerate(table)
    ]


def extreme_equilibria(row_payoffs, col_payoffs):
    """Returns an array with one equilibrium a line: the row player's mix, then the other's."""
    rows, columns = np.shape(row_payoffs)
    exact = np.vectorize(lambda entry: Fraction(np.asarray(entry).item()), otypes=[object])
    row_vertices = _vertices(exact(col_payoffs).T.tolist())
    col_vertices = {
        mix: {(label + rows) % (rows + columns) for label in tight}
        for mix, tight in _vertices(exact(row_payoffs).tolist()).items()
    }
    pairs = [
        x + y
        for x, x_labels in row_vertices.items()
        for y, y_labels in col_vertices.items()
        if len(x_labels | y_labels) == rows + columns
    ]
    return np.array(pairs, dtype=float)


def lists_exactly(row, col, valid, expected, tolerance=1e-5):
    """Whether the valid slots and the expected equilibria match one to one."""
    listed = np.concatenate([row, col], axis=-1)[np.asarray(valid)]
    close = np.abs(listed[:, None] - expected).max(-1) <= tolerance
    return bool((close.sum(0) == 1).all() and (close.sum(1) == 1).all())

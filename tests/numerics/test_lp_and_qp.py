import numpy as np
import pytest
from scipy.optimize import linprog, nnls
from solver_probe import Probe

from jaxdeleg.errors import InputError
from jaxdeleg.numerics.lp import linear_program
from jaxdeleg.numerics.qp import quadratic_program
from jaxdeleg.numerics.status import Status

COUNT = 200


def limited(cost, matrix, bounds, max_pivots):
    return linear_program(cost, matrix, bounds, max_pivots=max_pivots)


LINEAR = {
    dtype: Probe(limited, "x", "value", "prices", size=COUNT, dtype=dtype)
    for dtype in (np.float32, np.float64)
}
QUADRATIC = Probe(
    lambda root, *rest: quadratic_program(root @ root.T, *rest), "x", "value", size=COUNT
)


def programs(integers):
    rng = np.random.default_rng(1)
    shapes = [(COUNT, 4), (COUNT, 5, 4), (COUNT, 5)]
    if integers:
        return [rng.integers(-2, 3, shape) for shape in shapes]
    return [rng.normal(0.3, 1, shape) for shape in shapes]


def highs(cost, matrix, bounds):
    if linprog(0 * cost, matrix, bounds).status == 2:
        return Status.INFEASIBLE, 0
    best = linprog(cost, matrix, bounds)
    return (Status.SOLVED, best.fun) if best.status == 0 else (Status.UNBOUNDED, 0)


@pytest.mark.parametrize("integers", [False, True])
def test_linear_programs_match_highs_in_status_and_value(integers):
    cost, matrix, bounds = programs(integers)
    statuses, values = zip(*map(highs, cost, matrix, bounds), strict=True)
    assert set(statuses) == {Status.SOLVED, Status.INFEASIBLE, Status.UNBOUNDED}
    for dtype, tolerance in [(np.float32, 2e-4), (np.float64, 1e-9)]:
        found = LINEAR[dtype](cost, matrix, bounds, [100])
        assert found.x.dtype == dtype
        assert found.status.tolist() == list(statuses)
        assert found.value == pytest.approx(values, rel=tolerance, abs=tolerance)
        assert -np.sum(found.prices * bounds, 1) == pytest.approx(values, rel=1e-3, abs=1e-3)


def test_units_of_rows_costs_and_bounds_do_not_matter():
    cost, matrix, bounds = programs(integers=True)
    rows = 10.0 ** np.arange(-6, 9, 3)
    plain = LINEAR[np.float32](cost, matrix, bounds, [100])
    scaled = LINEAR[np.float32](1e-5 * cost, rows[:, None] * matrix, 1e7 * rows * bounds, [100])
    assert scaled.status.tolist() == plain.status.tolist()
    assert scaled.value / 100 == pytest.approx(plain.value, abs=1e-4)


def test_beales_cycling_example_is_solved_and_one_pivot_is_not_enough():
    cost = [-0.75, 20, -0.5, 6]
    matrix = [[0.25, -8, -1, 9], [0.5, -12, -0.5, 3], [0, 0, 1, 0], [0] * 4, [0] * 4]
    found = LINEAR[np.float64]([cost], [matrix], [[0, 0, 1, 0, 0]], [100, 1])
    assert found.status.tolist() == [Status.SOLVED, Status.FAILED]
    assert found.value[0] == pytest.approx(-1.25)
    assert found.gap[0] < 1e-12 < 1e-3 < found.gap[1]


def test_a_program_with_nan_fails():
    cost, matrix, bounds = (part[0] for part in programs(integers=False))
    matrix[0, 0] = np.nan
    assert LINEAR[np.float64].one(cost, matrix, bounds, 100).status == Status.FAILED


def test_linear_gradients_match_finite_differences():
    LINEAR[np.float64].check_gradient(*programs(integers=False), [100], fixed=[3])


@pytest.mark.parametrize("integers", [False, True])
def test_quadratic_programs_meet_the_optimality_conditions(integers):
    cost, matrix, bounds = programs(integers)
    roots = np.eye(4) + np.tril(np.random.default_rng(2).normal(size=(COUNT, 4, 4)), -1)
    found = QUADRATIC(roots, cost, matrix, bounds)
    for i, x in enumerate(found.x):
        feasible = linprog(np.zeros(4), matrix[i], bounds[i]).status == 0
        assert found.status[i] == (Status.SOLVED if feasible else Status.INFEASIBLE)
        if feasible:
            normals = np.vstack([matrix[i], -np.eye(4), np.zeros(4)])
            slack = np.append(bounds[i], np.zeros(5)) - normals @ x
            assert slack.min() > -1e-8
            descent = -roots[i] @ roots[i].T @ x - cost[i]
            assert nnls(normals[slack < 1e-7].T, descent)[1] < 1e-6
    if not integers:
        QUADRATIC.check_gradient(roots, cost, matrix, bounds)


def test_a_hessian_that_is_not_positive_definite_fails():
    parts = (part[0] for part in programs(integers=False))
    assert QUADRATIC.one(np.zeros((4, 4)), *parts).status == Status.FAILED


def test_a_program_too_large_is_refused_with_the_alternative():
    with pytest.raises(InputError, match=r"1,000,000 coefficients.*scipy"):
        linear_program(np.ones(1000), np.ones((1000, 1000)), np.ones(1000))

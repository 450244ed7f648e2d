import numpy as np
import pytest
from scipy import optimize, stats

from jaxdeleg.sweeps.verdict.bounds import critical_value, effective_items, lower_bound, upper_bound


def tango(gains, losses, items, tested):
    """The score statistic of Tango (1998), from its closed form."""
    b = -gains - losses + (2 * items - gains + losses) * tested
    c = -losses * tested * (1 - tested)
    loss_rate = (np.sqrt(b**2 - 8 * items * c) - b) / (4 * items)
    return (gains - losses - items * tested) / np.sqrt(
        items * (2 * loss_rate + tested * (1 - tested))
    )


@pytest.mark.parametrize(
    "gains, losses, items", [(0, 0, 300), (9, 0, 80), (3, 12, 500), (70, 60, 900)]
)
def test_right_or_wrong_scores_get_tangos_bound(gains, losses, items):
    differences = np.repeat([1.0, -1, 0], [gains, losses, items - gains - losses])
    z, mean = stats.norm.ppf(0.95), differences.mean()
    expected = optimize.brentq(lambda d: tango(gains, losses, items, d) - z, -0.9, mean - 1e-9)
    assert lower_bound(differences, items) == pytest.approx(expected, abs=1e-6)
    assert upper_bound(-differences, items) == pytest.approx(-expected, abs=1e-6)


def test_graded_scores_get_the_usual_bound_on_many_items():
    differences = np.random.default_rng(0).normal(0, 0.2, 20_000)
    expected = differences.mean() - 1.645 * stats.sem(differences)
    assert lower_bound(differences, 20_000) == pytest.approx(expected, abs=5e-5)


def test_tests_share_the_risk_by_how_alike_they_are():
    apart = list(np.random.default_rng(0).normal(size=(3, 5000)))
    assert critical_value(apart) == pytest.approx(stats.norm.ppf(0.95 ** (1 / 3)), abs=0.02)
    assert critical_value([apart[0], 2 * apart[0], np.zeros(5000)]) == pytest.approx(
        1.645, abs=0.02
    )


def test_copies_of_an_item_count_once():
    assert effective_items(np.arange(50).repeat(4)) == 50

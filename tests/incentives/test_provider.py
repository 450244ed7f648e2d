import jax
import numpy as np
import pytest

from jaxdeleg.incentives.efforts import Efforts
from jaxdeleg.incentives.provider import ProviderContract
from jaxdeleg.incentives.routes import Route, RouteFigures

fit = jax.jit(ProviderContract(margin=0.0).fit)


@pytest.mark.parametrize("rounding", [-1e-6, 0, 1e-6])
def test_a_route_of_the_same_accuracy_and_cost_is_tolerated_however_it_is_rounded(rounding):
    agent, guess, silence = [0.6, 0.2, 0.2], [0, 1, 0], [0, 0, 1]
    efforts = Efforts(
        np.array([[agent, guess, silence]]), np.array([[10.0, 0, 0]]), np.ones((1, 3), bool)
    )
    guesses_where_blank, withholds = [0.6 + rounding, 0.4 - rounding, 0], [0.58, 0, 0.42]
    figures = RouteFigures(
        probs=np.array([guesses_where_blank, withholds, agent]),
        cost=np.array([10.0, 8, 5]),  # No rule deters the last route.
        passed_on=np.full(3, 0.2),
        errors=np.zeros((3, 3, 3)),
        usable=np.ones(3, bool),
    )
    offer = fit(efforts, Route(*np.zeros((5, 3))), figures)
    # Withholding and the blind guess bind: 0.02 r + 0.2 w = 2, and 0.6 r - 0.8 w = 10.
    assert offer.routed[0]
    np.testing.assert_allclose(offer.rules.payments[0], [450 / 17, 125 / 17, 0], 1e-4, 1e-4)

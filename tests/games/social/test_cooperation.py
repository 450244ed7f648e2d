import functools

import jax
import numpy as np
import pytest
from pytest import approx

from jaxdeleg import InputError, games

PRISONERS = games.dilemma("prisoners")


def equilibria(payoffs):
    payoffs = np.asarray(payoffs)
    best = [own >= own.max(axis, keepdims=True) - 1e-6 for axis, own in enumerate(payoffs)]
    return [tuple(each) for each in np.argwhere(np.all(best, 0)).tolist()]


@pytest.mark.parametrize(
    "name, thresholds",
    [
        ("prisoners", [1 / 2] * 2),
        ("public-goods", [1 / 2] * 3),
        ("traveller", [1 / 4] * 2),
        ("trust", [0, 5 / 8]),
    ],
)
def test_only_defection_is_stable_and_grim_trigger_holds_from_its_threshold(name, thresholds):
    payoffs = games.dilemma(name)
    assert equilibria(payoffs) == [tuple(np.array(payoffs.shape[1:]) - 1)]
    assert games.grim_threshold(payoffs).tolist() == approx(thresholds)


def test_grim_trigger_needs_a_threat_patience_and_no_known_end():
    assert np.isnan(games.grim_threshold([[[6, 2], [7, 0]], [[6, 7], [2, 0]]])).all()

    def repeated(discount):
        return games.with_repetition(games.dilemma("trust"), discount=discount, rounds=None)

    hasty, patient = jax.jit(jax.vmap(repeated))(np.array([0.62, 0.63]))
    assert (1, 1) not in equilibria(hasty) and (1, 1) in equilibria(patient)
    # Cooperating and then defecting earns 2 + 3 in two rounds, where grim earns 2 + 2.
    grim = games.memory_strategy([1, 0], np.eye(2)[[0, 1, 1, 1]])
    sly = games.memory_strategy([1, 0], [0, 1])
    play = jax.jit(lambda: games.repeated_play(PRISONERS, [sly, grim], rounds=2))
    assert play().payoffs[0] == approx(2.5)


def test_a_mediator_who_punishes_a_lone_defector():
    mediated = np.asarray(games.with_mediator(PRISONERS, [1, 0]))
    assert equilibria(mediated) == [(1, 1), (2, 2)]
    assert (mediated[:, 2, 2].tolist(), mediated[:, 1, 1].tolist()) == ([2, 2], [1, 1])
    assert np.isnan(np.asarray(games.with_mediator(PRISONERS, [1, 2]))[:, 2, 2]).all()


def test_contracts_move_payoffs_and_keep_their_total():
    assert equilibria(games.with_contract(PRISONERS, [2.0, 0])) == [(0, 0)]
    assert equilibria(games.with_contract(PRISONERS, [0.5, 0])) == [(1, 1)]
    random = np.random.default_rng(0)
    for payoffs, t in zip(random.random((9, 3, 4, 4, 4)), random.random((9, 4)), strict=True):
        moved = np.asarray(games.with_contract(payoffs, t)) - payoffs
        assert moved.sum(0) == approx(0, abs=1e-6)
        assert moved[1, 0, 3, 2] == approx(t[3] - (t[0] + t[2]) / 2, abs=1e-6)


def test_a_fine_of_three_deters_from_a_chance_of_one_third():
    fined = functools.partial(games.with_punishment, PRISONERS, fine=3.0)
    assert [equilibria(fined(chance=q)) for q in (0.2, 0.5)] == [[(1, 1)], [(0, 0)]]
    assert [(0, 0) in equilibria(fined(chance=q)) for q in (0.333, 1 / 3)] == [False, True]
    assert np.asarray(fined(chance=0.5, cost=1.0, reward=2.0))[:, 0, 1].tolist() == [0.5, 1.5]


def test_the_proposal_with_most_approvals_wins_and_needs_every_signature():
    values = [[9, 0, 0], [6, 5, 3], [0, 4, 4], [1, 1, 1]]
    vote = jax.device_get(games.vote_on_proposals(values, [3, 3, 3]))
    assert (vote.proposed.tolist(), vote.approves.sum(1).tolist()) == ([0, 1, 2], [1, 3, 2])
    assert (vote.winner, vote.signed) == (1, True)
    assert not games.vote_on_proposals(values, [3, 3, 4]).signed


@pytest.mark.parametrize(
    "mechanism, share, terms",
    [
        ("none", 0, None),
        ("repetition", 1, None),
        ("mediation", 1, [1, 0]),
        ("contract", 1, [1.5, 0]),
    ],
)
def test_each_mechanism_brings_prisoners_to_cooperate(mechanism, share, terms):
    found = jax.device_get(jax.jit(lambda u: games.cooperation(u, mechanism))(PRISONERS))
    assert found.cooperation == approx(share, abs=1e-3)
    assert found.population.payoffs == approx([1 + share] * 2, abs=1e-3)
    assert terms is None or found.terms.tolist() == terms
    assert [tuple(each) for each in np.argwhere(found.is_equilibrium)] == equilibria(found.payoffs)


def test_a_contract_that_harms_a_player_is_void():
    # The row player gains nothing by the other's cooperation, and would have to pay for it.
    payoffs = np.array([[[0, 0], [5, 5]], [[0, 1], [0, 1]]])
    solve = functools.partial(games.cooperation, mechanism="contract", proposals=[[2, 0]])
    found = jax.jit(solve)(payoffs)
    assert not found.vote.signed and (np.asarray(found.payoffs) == payoffs).all()


def test_population_steps_by_hand():
    assert games.population_step([0.5, 0.5], [1, 2])[0] == approx(0.475021, abs=1e-6)
    assert games.evolve(PRISONERS, steps=1).shares[0][0] == approx(0.475021, abs=1e-6)
    trust, shares = games.dilemma("trust"), np.full(2, 0.5)
    for _ in range(5):
        shares *= np.exp(0.1 * (trust[0] @ shares + shares @ trust[1]) / 2)
        shares /= shares.sum()
    assert games.evolve(trust, steps=5, shared=True).shares[1] == approx(shares, abs=1e-6)


@pytest.mark.parametrize(
    "cooperator, defector, stable, fear, greed, is_dilemma",
    [
        ([0.5, 1, 1.5], [1, 1.5, 2], [0], True, True, True),
        ([0, 2, 4], [3, 3, 3], [0, 3], True, False, True),
        ([2, 4, 6], [0, 3, 7], [2], False, True, True),
        ([1, 2, 3], [0, 1, 2], [3], False, False, False),
        ([0, 0, 0], [1, 1, 1], [0], True, True, False),
    ],
)
def test_schelling_diagrams(cooperator, defector, stable, fear, greed, is_dilemma):
    found = jax.device_get(games.schelling(1.0 * np.array(cooperator), 1.0 * np.array(defector)))
    assert np.flatnonzero(found.is_equilibrium).tolist() == stable
    assert (found.fear, found.greed, found.is_dilemma) == (fear, greed, is_dilemma)


LEADER, FOLLOWER = np.array([[2.0, 4], [1, 3]]), np.eye(2)


def test_noticing_an_instinct_gains_nothing_when_the_follower_sees_the_action():
    random = np.random.default_rng(0)
    leaders, followers = np.concatenate([[[LEADER], [FOLLOWER]], random.random((2, 50, 2, 2))], 1)
    solve = jax.jit(jax.vmap(games.causal_layers, (0, 0, None)))
    found = jax.device_get(solve(leaders, followers, np.array([0.5, 0.5])))
    assert (found.values[0].tolist(), found.best[0]) == ([2.5, 3, 3], 1)
    rows = np.take_along_axis(leaders, followers.argmax(2)[..., None], 2)[..., 0]
    assert found.values == approx(np.c_[rows.mean(1), rows.max(1), rows.max(1)], abs=1e-6)
    assert not found.welfare_change.any()


def test_an_unseen_instinct_is_a_lottery_and_leading_is_an_advantage():
    def solve(leader, follower):
        layers = games.causal_layers(leader, follower, [0.6, 0.4], sees="rule")
        return layers.values, games.leader_values(follower * LEADER[0], follower * LEADER[0, ::-1])

    layers, values = jax.jit(solve)(LEADER, FOLLOWER)
    assert layers.tolist() == approx([1.6, 3, 3.4])
    assert values.tolist() == [[4, 2], [2, 4]]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: games.dilemma("chicken"), "must be one of"),
        (lambda: games.cooperation(PRISONERS, proposals=[[1, 0]]), "proposals are for"),
        (lambda: games.cooperation(np.zeros((2, 9, 9)), "contract"), "fewer proposals"),
        (lambda: games.with_contract(np.zeros((2, 2, 3)), [0, 0]), "equally many"),
        (lambda: games.with_repetition(PRISONERS, ("kind",)), "a script must be"),
        (lambda: games.causal_layers(np.eye(7), np.eye(7), np.ones(7) / 7), "823,543 maps"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()

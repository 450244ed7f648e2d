import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from small_tables import ABSENT, items_of

from jaxdeleg import env
from jaxdeleg.env import Action, EnvParams, Verdict

# Three agents at 1, 2 and 10 a call; the label is 1.
ITEMS = items_of([[0, 1, 1], [-1, ABSENT, 2]], [1, 1], [1, 2, 10])
PARAMS = EnvParams.of(ITEMS, 0.5)
step = jax.jit(env.step)


def ask(*agents, count=3):
    return Action(jnp.isin(jnp.arange(count), jnp.array(agents, int)))


def say(answer, agent=-1):
    return Verdict(jnp.array(answer), jnp.array(1.0), jnp.array(agent))


def play(item, asks, params=PARAMS):
    state = env.reset(item, params)
    for agents in asks:
        state, _, _ = step(state, ask(*agents, count=item.num_agents), say(-1), params)
    return state


def test_reward_is_score_less_weighted_cost_over_the_dearest_agents():
    state, reward, info = step(env.reset(ITEMS[0], PARAMS), ask(0, 1), say(-1), PARAMS)
    assert (float(reward), float(info.cost)) == pytest.approx((-0.5 * 3 / 10, 3))
    assert state.view.answer.ravel().tolist() == [0, 1, -1]
    assert state.view.legal.tolist() == [False, False, True]
    state, reward, _ = step(state, ask(), say(1), PARAMS)
    assert (float(reward), bool(state.terminated), bool(state.truncated)) == (1, True, False)


def test_an_empty_answer_is_paid_and_an_agent_without_a_row_is_illegal():
    state, _, info = step(env.reset(ITEMS[1], PARAMS), ask(0, 1), say(-1), PARAMS)
    assert state.view.asked.ravel().tolist() == [True, False, False]
    assert (float(info.cost), bool(info.illegal), bool(state.done)) == (1, True, False)


@pytest.mark.parametrize(
    "verdict, score",
    [(say(1), 1), (say(0), 0), (say(-1), 0), (say(7), 0), (say(-1, agent=2), 0)],
)
def test_a_verdict_may_name_a_class_that_no_paid_agent_gave(verdict, score):
    assert step(play(ITEMS[0], [[0]]), ask(), verdict, PARAMS)[1] == score


def test_the_tables_own_score_wins_over_the_label():
    item = ITEMS[0].replace(score=jnp.array([[0.25], [1], [1]]))
    assert step(play(item, [[0]]), ask(), say(0), PARAMS)[1] == 0.25


def test_a_finished_episode_stays_put_at_zero_reward():
    done = play(ITEMS[0], [[0], []])
    for action in (ask(1), ask()):
        after, reward, info = step(done, action, say(1), PARAMS)
        chex.assert_trees_all_equal(after, done)
        assert (float(reward), bool(info.illegal)) == (0, False)


def test_a_cut_off_truncates_but_a_spent_budget_only_leaves_stopping():
    cut = play(ITEMS[0], [[0], [1]], PARAMS.replace(max_steps=2))
    assert (bool(cut.terminated), bool(cut.truncated)) == (False, True)
    spent = play(ITEMS[0], [[0], [1]], PARAMS.replace(budget=3.0))
    assert not spent.view.legal.any() and not spent.done


def test_a_set_that_overruns_the_budget_is_cut_short_and_flagged():
    params = PARAMS.replace(budget=11.0)
    state, _, info = step(env.reset(ITEMS[0], params), ask(0, 1, 2), say(-1), params)
    assert (state.view.asked.ravel().tolist(), bool(info.illegal)) == ([True, True, False], True)


@pytest.mark.parametrize("allowed, reward, illegal", [(0.4, 0.4, False), (None, 1, True)])
def test_abstaining_pays_its_reward_only_where_it_is_allowed(allowed, reward, illegal):
    params = PARAMS.replace(abstain_reward=allowed)
    _, got, info = step(env.reset(ITEMS[0], params), ask().replace(abstain=True), say(1), params)
    assert (float(got), bool(info.illegal)) == (pytest.approx(reward), illegal)


def test_samples_come_in_order_until_they_run_out():
    items = items_of([[[2, 0], [1, ABSENT]]], [0], [1, 1])
    state = play(items[0], [[0, 1], [0]], EnvParams.of(items))
    assert state.view.answer.tolist() == [[2, 0], [1, -1]]
    assert state.paid_at.tolist() == [[0, 1], [0, -1]]
    assert not state.view.legal.any()


@pytest.mark.parametrize("classes", [0, 2])
def test_free_form_answers_are_numbered_in_the_order_first_seen(classes):
    random = np.random.default_rng(0)
    items = items_of(random.choice([-1, 0, 1, 40, 41, 42], (30, 4, 2)), [0] * 30, [1] * 4, classes)
    params = EnvParams.of(items)
    for index in range(len(items)):
        asks = [np.flatnonzero(random.permutation(4) < size) for size in (2, 1, 3, 2)]
        state = play(items[index], asks, params)
        raw, paid_at = np.asarray(items.answer[index]), np.asarray(state.paid_at)
        codes, expected = {}, np.full(raw.shape, -1)
        for cell in sorted(zip(*np.nonzero(paid_at >= 0), strict=True), key=paid_at.__getitem__):
            is_free = raw[cell] >= classes
            expected[cell] = (
                codes.setdefault(raw[cell], classes + len(codes)) if is_free else raw[cell]
            )
        assert state.view.answer.tolist() == expected.tolist()


def test_new_items_and_terms_do_not_trace_again():
    chex.clear_trace_counter()
    reset = jax.jit(chex.assert_max_traces(lambda *args: env.reset(*args), n=1))
    once = jax.jit(chex.assert_max_traces(lambda *args: env.step(*args), n=1))
    rewards = []
    for index, weight in [(0, 0.1), (1, 0.2)]:
        params = PARAMS.replace(cost_weight=weight)
        state = reset(ITEMS[index], params)
        rewards.append(float(once(state, ask(2), say(-1), params)[1]))
    assert rewards == pytest.approx([-0.1, -0.2])


def test_wrong_shapes_are_refused():
    with pytest.raises(AssertionError, match="rank"):
        env.reset(ITEMS, PARAMS)
    with pytest.raises(AssertionError, match="shape"):
        env.step(env.reset(ITEMS[0], PARAMS), ask(0, count=2), say(-1), PARAMS)


@pytest.mark.parametrize(
    "index, illegal_as_one, illegal_as_numbered",
    [(-2, 1, 1), (-1, 0, 0), (2, 0, 0), (3, 1, 0), (4, 1, 0), (5, 1, 1), (77, 1, 1)],
)
def test_an_index_that_names_nothing_is_illegal(index, illegal_as_one, illegal_as_numbered):
    params = PARAMS.replace(abstain_reward=0.25)
    state = env.reset(ITEMS[0], params)
    for read, illegal in [(Action.one, illegal_as_one), (Action.numbered, illegal_as_numbered)]:
        action = read(index, state.view)
        after, _, info = step(state, action, say(1), params)
        assert (info.illegal, after.terminated) == (illegal, index != 2)
        assert action.abstain == (index == 4 and not illegal)

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from typer.testing import CliRunner

from jaxdeleg import InputError, aggregate, load
from jaxdeleg.aggregation import METHODS
from jaxdeleg.cli import app

LABEL_FREE = [name for name in METHODS if name != "weighted-vote"]


def rows_of(answers):
    """`answers[item]` has a character for each agent; a space is no row and `_` an empty answer."""
    rows = [
        (f"i{item}", f"w{agent}", answer.strip("_"))
        for item, given in enumerate(answers)
        for agent, answer in enumerate(given)
        if answer != " "
    ]
    return pd.DataFrame(rows, columns=["item", "agent", "answer"])


def crowd(items=300, workers=30, free_form=False):
    rng = np.random.default_rng(0)
    item, label = np.arange(items).repeat(5), rng.integers(3, size=items).repeat(5)
    agent = (
        rng.integers(workers, size=items).repeat(5) + np.tile([0, 1, 3, 7, 12], items)
    ) % workers
    answer = np.where(agent % 3 == 0, label, rng.integers(3, size=len(item)))
    offset = 3 * item * free_form
    frame = {"item": item, "agent": agent, "answer": answer + offset, "label": label + offset}
    return pd.DataFrame(frame).astype(str)


def accuracy(found, frame):
    """On the items that one of the workers who are always right has answered."""
    labels = frame[frame.agent.astype(int) % 3 == 0].groupby("item").label.first()
    return (found.set_index("item").answer[labels.index] == labels).mean()


def command(*arguments):
    return CliRunner().invoke(app, ["aggregate", *map(str, arguments)], catch_exceptions=False)


def test_plurality_and_its_ties():
    frame = rows_of(["cbbca", "aab _", "__   "])
    found = aggregate(frame, "plurality")
    assert found.values.tolist() == [["i0", "b", 0.4], ["i1", "a", 2 / 3], ["i2", "", 0]]
    assert "settled 1 item" in found.attrs["notes"][0]
    assert "No agent answered 1 item" in found.attrs["notes"][1]
    assert aggregate(frame, "plurality", ties="abstain").answer.tolist() == ["", "a", ""]
    drawn = {aggregate(frame, "plurality", ties="random", seed=seed).answer[0] for seed in range(9)}
    assert drawn == {"b", "c"}


def test_dawid_skene_matches_plain_loops():
    frame = crowd(40, 15)
    rows = frame[["item", "agent", "answer"]].astype(int).to_numpy()
    truth = np.zeros((40, 3))
    for item, _, said in rows:
        truth[item, said] += 1 / 5
    for _ in range(7):
        confusion = np.full((15, 3, 3), 0.01)
        for item, agent, said in rows:
            confusion[agent, :, said] += truth[item]
        truth = np.tile(truth.mean(0), (40, 1))
        for item, agent, said in rows:
            truth[item] *= confusion[agent, :, said] / confusion[agent].sum(1)
        truth /= truth.sum(1, keepdims=True)
    found = aggregate(frame, iterations=7, smoothing=0.01)
    truth = truth[found.item.astype(int)]
    assert found.probability.tolist() == approx(truth.max(1).tolist())
    assert found.answer.astype(int).tolist() == truth.argmax(1).tolist()


@pytest.mark.parametrize("free_form", [False, True])
def test_reliable_workers_are_found_without_labels(free_form):
    frame = crowd(free_form=free_form)
    found = aggregate(frame)
    assert accuracy(found, frame) > 0.98 > 0.95 > accuracy(aggregate(frame, "plurality"), frame)
    assert any("one-coin" in note for note in found.attrs["notes"]) == free_form


def sparse_crowd(seed, classes, votes, accuracy):
    """Returns the votes on 400 items and their labels. `accuracy` has an entry for each worker."""
    rng = np.random.default_rng(seed)
    label = rng.integers(classes, size=(400, 1))
    agent = rng.random((400, len(accuracy))).argsort()[:, :votes]
    errs = rng.random(agent.shape) > accuracy[agent]
    answer = (label + errs * rng.integers(1, classes, agent.shape)) % classes
    rows = {"item": np.arange(400).repeat(votes), "agent": agent.ravel(), "answer": answer.ravel()}
    return pd.DataFrame(rows).astype(str), label[:, 0]


@pytest.mark.parametrize(
    "classes, votes, skill, least_lead",
    [
        (2, 3, np.full(200, 0.75), 0),
        (6, 5, np.full(180, 0.8), -0.003),  # Only the luck of ties is left.
        (4, 5, np.tile([0.25, 0.85, 0.85], 40), 0.02),
    ],
)
def test_the_default_is_no_worse_than_plurality_when_sparse(classes, votes, skill, least_lead):
    leads = []
    for seed in range(5):
        frame, label = sparse_crowd(seed, classes, votes, skill)
        found = aggregate(frame), aggregate(frame, "plurality"), aggregate(frame, smoothing=0.01)
        right = [(one.answer.astype(int) == label[one.item.astype(int)]).mean() for one in found]
        leads.append([right[0] - right[1], right[0] - right[2]])
    over_plurality, over_classic = np.mean(leads, 0)
    assert over_plurality >= least_lead
    assert over_classic > 0.01


def test_the_default_learns_a_busy_workers_own_confusions():
    # Three of five workers call every c a b, which no single accuracy describes.
    frame = rows_of(["aaaaa", "bbbbb", "ccbbb"] * 40 + ["abaaa", "babbb", "cabbb"])
    assert aggregate(frame, "plurality").set_index("item").answer["i2"] == "b"
    assert aggregate(frame).set_index("item").answer[["i0", "i1", "i2"]].tolist() == list("abc")


def test_signed_consensus_says_when_it_is_a_plurality_vote():
    friends, foes = rows_of(["aaa", "bbb"] * 5 + ["aab"]), rows_of(["aab", "bba"] * 5)
    found = aggregate(friends, "signed-consensus")
    assert "this is a plurality vote" in found.attrs["notes"][-1]
    assert found.probability.tolist() == approx(
        aggregate(friends, "plurality").probability.tolist()
    )
    assert not aggregate(foes, "signed-consensus").attrs["notes"]


def test_a_worker_who_always_opposes_is_turned_round():
    frame = rows_of(["aaab", "bbba"] * 10 + ["b  a", "   a"])
    found = {name: aggregate(frame, name).set_index("item").answer for name in LABEL_FREE}
    assert {name for name in found if found[name]["i20"] == "a"} == {"plurality", "borda"}
    assert {name for name in found if found[name]["i21"] == "b"} == {"dawid-skene", "one-coin"}


@pytest.mark.parametrize("method", LABEL_FREE)
@pytest.mark.parametrize("free_form", [False, True])
def test_row_order_names_and_labels_change_no_bit(method, free_form):
    frame = crowd(60, free_form=free_form)
    other = frame.sample(frac=1, random_state=0)
    other = other.assign(agent=other.agent.str[::-1] + "x", label=other.agent, score=0.5)
    expected = aggregate(frame, method)
    pd.testing.assert_frame_equal(aggregate(other, method), expected, check_exact=True)
    pd.testing.assert_frame_equal(aggregate(load(frame), method), expected, check_exact=True)


def test_labels_are_kept_and_learned_from_on_request():
    frame = rows_of(["abb", "baa", "abb", "abb"]).assign(label=np.repeat(["a", "b", "a", ""], 3))
    found = aggregate(frame, "weighted-vote", use_labels=True)
    # Odds for a: the prior 3/2, and 4 from each of one agent that is right and two that are wrong.
    assert found.values.tolist()[2:] == [["i2", "a", 1], ["i3", "a", approx(96 / 97)]]
    for method in ("dawid-skene", "one-coin"):
        assert "".join(aggregate(frame, method, use_labels=True).answer) == "abaa"
        assert "".join(aggregate(frame, method).answer) == "babb"
    unheard = rows_of(["ab", "cd"]).assign(label=["z", "z", "", ""])
    assert aggregate(unheard, use_labels=True).answer[0] == "z"


def test_samples_count_each_or_share_a_vote_or_rank():
    def sampled(*agents):
        rows = [
            ("q", a, s, answer) for a, each in enumerate(agents) for s, answer in enumerate(each)
        ]
        return pd.DataFrame(rows, columns=["item", "agent", "sample", "answer"])

    frame = sampled("aaa", "b", "b")
    assert aggregate(frame, "plurality").values.tolist() == [["q", "a", 0.6]]
    assert aggregate(frame, "plurality", per_agent=True).values.tolist() == [["q", "b", 2 / 3]]
    ranked = aggregate(sampled(*["aab"] * 3, *["bbc"] * 2), "borda")
    assert ranked.values.tolist() == [["q", "b", 7 / 15]]


def test_a_sparse_crowd_is_never_made_dense():
    frame = crowd(30_000, 30_000)  # One byte for each item and worker would be 900 MB.
    tracemalloc.start()
    found = aggregate(frame, iterations=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 30_000
    assert peak < 60e6
    with pytest.raises(InputError, match="limit is 2,000"):
        aggregate(frame, "peerrank")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"method": "best"}, "'best' is not one of 'plurality'"),
        ({"method": "weighted-vote"}, "add --use-labels"),
        ({"use_labels": True}, "no item has a label"),
        ({"ties": "first"}, "--ties"),
        ({"iterations": 0}, "--iterations"),
        ({"smoothing": float("nan")}, "--smoothing"),
        ({"seed": -1}, "--seed"),
        ({"source": rows_of(["__"])}, "no answers to vote with"),
        ({"source": pd.concat([rows_of(["ab"])] * 2)}, "duplicate of .* 'w0' to item 'i0'"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        aggregate(**{"source": rows_of(["ab"]), **options})


def test_the_command_writes_text_as_text_and_never_overwrites(tmp_path):
    table, out = tmp_path / "votes.csv", tmp_path / "new" / "out.csv"
    table.write_text("task,worker,label\n=1+1,a,-3.5\n007,a,@x\nNA,a,None\n")
    assert "3 items by plurality" in command(table, "--method", "plurality", "--out", out).output
    written = "item,answer,probability\n007,'@x,1\n'=1+1,-3.5,1\nNA,None,1\n"
    assert out.read_text() == written
    with pytest.raises(InputError, match="already exists"):
        command(table, "--out", out)
    assert out.read_text() == written


def test_aggregating_does_not_import_jax():
    code = "import sys, jaxdeleg; jaxdeleg.aggregate(); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

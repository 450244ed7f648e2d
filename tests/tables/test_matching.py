import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from jaxdeleg.tables import load
from jaxdeleg.tables.matching import normal_form, normal_forms


def table_of(answers, labels, scores=None, **options):
    """Loads a list of answers for each item, the first by agent 0 and so on."""
    rows = [
        (item, agent, answer, label, scores[item][agent] if scores else None)
        for item, (given, label) in enumerate(zip(answers, labels, strict=True))
        for agent, answer in enumerate(given)
    ]
    return load(
        pd.DataFrame(rows, columns=["item", "agent", "answer", "label", "score"]), **options
    )


@pytest.mark.parametrize(
    "one, other",
    [
        ("b ", "B"),
        ("4.0", "4"),
        (" Yes", "yes."),
        ("1,000", "1000.00"),
        (".5", "+0.50"),
        ("-0", "0"),
        *((wrapped, "B") for wrapped in ("(B)", "**b**", "$B$", r"\boxed{\text{B}}", '"B".')),
        *(("$20", "20"), ("3/4", "0.75"), ("\u22123", "-3"), (r"\dfrac{1}{3}", "1/3")),
        *(("The Nile", "nile"), ("McDonald", "mcdonald"), ("iPhone", "IPHONE")),
    ],
)
def test_spellings_of_one_answer_share_a_normal_form(one, other):
    assert normal_form(one) == normal_form(other)


@pytest.mark.parametrize(
    "one, other",
    [
        ("10", "1"),
        ("-4", "4"),
        ("1,5", "15"),
        (".", ""),
        ("1" * 30, "1" * 29 + "2"),
        ("a b", "ab"),
        ("10", "0010"),
        ("mgItR", "mgItr"),
        ("[1]", "1"),
        ("(1, 2)", "1, 2"),
        ("1/3", "0.333"),
        ("6/8", "3/4"),
        ("50%", "50"),
        ("*a*b*", "a*b"),
    ],
)
def test_different_answers_keep_different_normal_forms(one, other):
    assert normal_form(one) != normal_form(other)


def test_the_loader_and_the_scalar_function_agree_and_a_normal_form_is_its_own():
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("001.,-+ aB_\n"), rng.integers(1, 6))) for _ in range(20_000)]
    expected = [normal_form(text) for text in texts]
    assert normal_forms(pa.array(texts)).to_pylist() == expected
    assert [normal_form(text) for text in expected] == expected


def test_answers_match_loosely_and_keep_the_spelling_of_the_label():
    answers, labels = [["b ", "b", "C"], ["4.0", "4", "b"]], ["B", "4"]
    table = table_of(answers, labels)
    assert table.vocabulary == ("4", "B", "C")
    assert table.score[..., 0].tolist() == [[1, 1, 0], [1, 1, 0]]
    assert table_of(answers, labels, verbatim=True).score[..., 0].tolist() == [[0, 0, 0], [0, 1, 0]]


def test_a_stray_space_after_a_label_is_no_distinction():
    assert table_of([["B"], ["b"]], ["B ", "B"]).score.all()


def test_classes_are_the_answers_that_recur_and_labels_have_no_say():
    rng = np.random.default_rng(0)
    answers = rng.choice(["no", "yes", "maybe"], (300, 3)).tolist()
    answers[0] = ["I cannot say"] * 3
    tables = [table_of(answers, labels) for labels in (["yes"] * 300, ["absent", "no"] * 150)]
    assert tables[1].vocabulary == ("maybe", "no", "yes", "absent")
    assert tables[0].classes == tables[1].classes == ("maybe", "no", "yes")
    np.testing.assert_array_equal(tables[0].answer, tables[1].answer)


def test_a_tiny_table_has_classes_and_free_form_answers_have_none():
    assert table_of([["x", "y"], ["y", "x"], ["x", "x"]], "xyx").classes == ("x", "y")
    assert table_of([[item] * 40 for item in range(20)], range(20)).num_classes == 0
    assert table_of([[item % 50] * 3 for item in range(500)], [0] * 500).num_classes == 0

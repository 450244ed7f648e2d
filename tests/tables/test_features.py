import numpy as np
import pandas as pd
import pytest

import jaxdeleg as jd
from jaxdeleg.serve.roster import Roster
from jaxdeleg.tables.embeddings import embed

WIDE = pd.DataFrame(
    {
        "item": ["q2", "q1", "q3"],
        "label": [*"ABA"],
        "subject": ["law", "art", "law"],
        "question": ["Who pays?", "who  PAYS ?", "你好"],
        "Length": ["1,5", "20", "3"],
        "source": ["web", "book", "web"],
        "gpt": [*"ABB"],
    }
)


def test_features_are_opt_in():
    assert jd.load(WIDE.drop(columns="Length")).features is None


def test_columns_become_numbers_or_categories_after_the_group():
    table = jd.load(WIDE, features="length, source,GROUP")
    assert table.agents == ("gpt",)
    assert table.features.tolist() == [[1, 0, 20, 1, 0], [0, 1, 1.5, 0, 1], [0, 1, 3, 0, 1]]


def test_columns_are_found_in_a_table_of_items(tmp_path):
    WIDE[["item", "gpt"]].to_csv(tmp_path / "answers.csv", index=False)
    WIDE[["item", "label", "Length"]].to_csv(tmp_path / "items.csv", index=False)
    assert jd.load(tmp_path, features=["length"]).features.tolist() == [[20], [1.5], [3]]


def test_hashed_words_ignore_case_spacing_and_other_texts():
    first, second, third = jd.load(WIDE, features="text").features
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first, embed(["Who pays?"], None)[0])
    assert sorted(first)[-5:] == pytest.approx([0, *[3**-0.5] * 3, np.log(4)])
    assert np.count_nonzero(third[:-1]) == 2


def test_a_live_item_gets_the_vector_that_it_has_in_the_table():
    table = jd.load(WIDE, features="text,length,group")
    roster, item = Roster.of(table, np.arange(3)), {"text": "你好", "length": 3, "group": "law"}
    np.testing.assert_array_equal(roster.vector(item), table.features[2])
    assert roster.vector(item | {"group": "new"})[:2].tolist() == [0, 0]
    with pytest.raises(jd.InputError, match="'length' are needed"):
        roster.vector({"text": "", "group": "law"})
    with pytest.raises(jd.InputError, match="takes 515 features, not 2"):
        roster.vector([1, 2])


@pytest.mark.parametrize(
    "frame, options, message",
    [
        (WIDE, {"features": "width"}, "no column 'width'"),
        (WIDE, {"features": "label"}, "not known before asking"),
        (WIDE.assign(Length=["1", "", "2"]), {"features": "length"}, "item 'q1'.*blank"),
        (WIDE.drop(columns="question"), {"features": "text"}, "no 'text'"),
        (WIDE, {"encoder": "any"}, "text is not among"),
        (WIDE, {"features": np.ones((3, 2))}, "with_features"),
    ],
)
def test_bad_features_are_refused(frame, options, message):
    with pytest.raises(jd.InputError, match=message):
        jd.load(frame, **options)


@pytest.mark.parametrize(
    "array, message",
    [(np.ones(2), "2 rows for 3"), (np.full(3, np.nan), "blank"), (np.ones((3, 5000)), "too many")],
)
def test_bad_arrays_are_refused(array, message):
    with pytest.raises(jd.InputError, match=message):
        jd.load(WIDE).with_features(array)


def test_a_sentence_encoder_puts_paraphrases_together():
    pytest.importorskip("onnxruntime", reason="needs the encoder extra, and downloads a model")
    pytest.importorskip("tokenizers", minversion="1")
    texts = [
        "How do I get a refund?",
        "What is the boiling point of water?",
        "I want my money back",
    ]
    refund, water, money = embed(texts, "Xenova/all-MiniLM-L6-v2")
    assert refund @ money > refund @ water + 0.3
    np.testing.assert_allclose(embed(texts[2:], "Xenova/all-MiniLM-L6-v2")[0], money, atol=1e-5)

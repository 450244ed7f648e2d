import json
from dataclasses import replace

import jax
import pandas as pd
import pytest
from own_policies import TABLE, Noisy

import jaxdeleg as jd
from jaxdeleg.runner.fingerprints import table_hash

NAMES = ["=1+1", "'=1", "NA", "007"]


@pytest.fixture(scope="module")
def result():
    policies, grid = dict.fromkeys(NAMES, Noisy(0.2)), {"NA.noise": [0.5]}
    return jd.sweep(TABLE, policies, cost_weights=[0.1], seeds=[3, 5], grid=grid)


def test_saved_results_load_back_with_their_record(result, tmp_path):
    result.save(tmp_path)
    for part in ("results", "summary", "grid"):
        found = jd.load_results(tmp_path, part)
        pd.testing.assert_frame_equal(found, getattr(result, part)(), rtol=1e-12)
    assert "\n'=1+1," in (tmp_path / "results.csv").read_text()
    record = found.attrs
    assert (record["policies"], record["seeds"], record["cost_weights"]) == (NAMES, [3, 5], [0.1])
    assert (record["learners"]["NA"]["noise"], record["grid"]) == (0.2, {"NA": {"noise": [0.5]}})
    assert record["table"]["hash"] == table_hash(TABLE)
    assert record["environment"]["jax"] == jax.__version__
    assert record["environment"]["device"].startswith(jax.default_backend())
    with pytest.raises(jd.InputError, match="not an empty folder"):
        result.save(tmp_path)


@pytest.mark.parametrize(
    "record, message",
    [
        (None, "there is no run.json"),
        ("{", "not valid JSON"),
        ("[]", "not a jaxdeleg-run file"),
        (json.dumps({"format": "jaxdeleg-run", "version": 2}), "format version '2'"),
    ],
)
def test_other_folders_are_refused(tmp_path, record, message):
    (tmp_path / "results.csv").write_text("policy\na\n")
    if record:
        (tmp_path / "run.json").write_text(record)
    with pytest.raises(jd.InputError, match=message):
        jd.load_results(tmp_path)


def test_the_hash_follows_the_content_of_a_table_and_not_its_name():
    cost, items = TABLE.cost.copy(), TABLE.items.astype(object)
    assert table_hash(replace(TABLE, name="other", cost=cost, items=items)) == table_hash(TABLE)
    cost[50, 1] += 1e-3
    changes = {"cost": cost, "agents": TABLE.agents[::-1], "label": TABLE.label[::-1]}
    hashes = {table_hash(replace(TABLE, **{name: each})) for name, each in changes.items()}
    assert len(hashes - {table_hash(TABLE)}) == 3


def summary_of(name):
    figures = {"accuracy": (0.8, 0.75, 0.85), "cost": (2, 1.5, 2.5), "utility": (0.7, 0.6, 0.8)}
    row = {"policy": name, "cost_weight": 0.1, "versus": "b_1"}
    for key, values in (figures | {"gain": (-0.0001, -0.02, 0.02)}).items():
        row |= dict(zip((key, f"{key}_low", f"{key}_high"), values, strict=True))
    return pd.DataFrame([row, row | {"policy": "b_1"}])


def test_the_latex_table_has_intervals_and_escaped_names():
    figures = "0.1 & 80.0 [75.0, 85.0] & 2 [1.5, 2.5] & 0.700 [0.600, 0.800]"
    assert jd.paper_table(summary_of("[a]&\\b{$%#^~<\n"), "latex").splitlines() == [
        r"\begin{tabular}{lrrrrr}",
        r"\toprule",
        r"Policy & Cost weight & Accuracy (\%) & Cost & Utility & Gain over b\_1 \\",
        r"\midrule",
        r"{[}a{]}\&\textbackslash{}b\{\$\%\#\textasciicircum{}\textasciitilde{}\textless{}  & "
        rf"{figures} & +0.000 [$-$0.020, +0.020] \\",
        rf"b\_1 & {figures} &  \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_the_markdown_table_renders_names_as_text():
    from markdown_it import MarkdownIt  # It comes with rich.

    table = jd.paper_table(summary_of("<b>|*a* [x](y) `c` \\ &amp;"), "markdown")
    page = MarkdownIt().enable("table").render(table)
    assert ">&lt;b&gt;|*a* [x](y) `c` \\ &amp;amp;</td>" in page
    assert page.count("</td>") == 12 and ">+0.000 [-0.020, +0.020]</td>" in page


def test_a_paper_table_bounds_utility_by_one():
    table = jd.paper_table(summary_of("a").assign(utility=0.98, utility_high=1.025), "markdown")
    assert "0.980 [0.600, 1.000]" in table

"""Files of format version 1, as the first release wrote them. They are never written again."""

import shutil

import pandas as pd
import pytest
import safetensors.numpy
from sample_files import STORED, resume, stored

import jaxdeleg as jd
from jaxdeleg.serve.replay import replay


@pytest.fixture(scope="module")
def table():
    return jd.load(STORED / "answers.csv")


@pytest.mark.parametrize("name", ["cascade", "dqn"])
def test_a_stored_policy_makes_the_same_decisions(table, name):
    then = pd.read_csv(STORED / "decisions.csv").query("policy == @name")
    policy = jd.load_policy(STORED / name, agents={"small": 1, "medium": 2, "large": 10})
    now = [replay(policy, table, item) for item in range(40)]
    assert [each.answer for each in now] == [*then.answer]
    assert [" ".join(each.asked) for each in now] == [*then.asked]
    assert [each.probability for each in now] == pytest.approx([*then.probability], abs=1e-3)


def test_a_checkpoint_of_another_release_is_refused_and_left_untouched(table, tmp_path):
    folder = shutil.copytree(STORED / "checkpoint", tmp_path / "checkpoint")
    with pytest.raises(jd.InputError, match=rf"jaxdeleg was 0\.1\.0 and is now {jd.__version__}"):
        resume(table, folder)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == stored("checkpoint")


def test_stored_results_open_and_the_same_sweep_gives_them_again(table, tmp_path):
    result = resume(table, tmp_path)
    for part, now in {"results": result.results(), "summary": result.summary()}.items():
        then = jd.load_results(STORED / "results", part)
        then = (
            then.assign(utility_high=then.utility_high.clip(upper=1)) if part == "summary" else then
        )
        pd.testing.assert_frame_equal(now[then.columns], then, check_dtype=False)
    assert then.attrs["seeds"] == [0, 1]


@pytest.mark.parametrize("field", ["job", "rows"])
def test_a_chunk_of_rows_that_the_sweep_lacks_is_refused(table, tmp_path, field):
    resume(table, tmp_path)
    chunk = tmp_path / "0-0.safetensors"
    arrays = safetensors.numpy.load(chunk.read_bytes())
    arrays[field][...] = 2
    chunk.write_bytes(safetensors.numpy.save(arrays))
    with pytest.raises(jd.InputError, match=r"0-0\.safetensors: damaged"):
        resume(table, chunk.parent)

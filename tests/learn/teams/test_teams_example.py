import runpy
from pathlib import Path


def test_the_example_trains_a_team_that_nears_the_best_agent(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(Path(__file__).parents[3] / "examples" / "learn_who_speaks.py")
    utility = example["main"](seeds=2, updates=60).utility
    assert utility["mappo"] > utility["best-single"] - 0.02
    assert capsys.readouterr().out.count("of the test items, and speaks on") == 5
    assert (tmp_path / "who_speaks.png").stat().st_size > 10_000

import json

import pytest
from typer.testing import CliRunner

from jaxdeleg.cli import app


@pytest.fixture(scope="module")
def bench(rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("bench") / "answers.csv"
    rows.to_csv(path, index=False)

    def bench(*options):
        usual = ["bench", str(path), "--policies", "best-single", "--seeds", "2"]
        return CliRunner().invoke(app, [*usual, *options], catch_exceptions=False).stdout

    return bench


def test_the_figures_are_of_the_users_table_and_count_every_fit(bench):
    figures = json.loads(bench("--json"))
    (row,) = figures["policies"]
    assert (figures["items"], figures["agents"], row["policy"]) == (100, 3, "best-single")
    assert row["fits_per_second"] * row["sweep_seconds"] == pytest.approx(2 * 3)
    assert row["steps_per_second"] == pytest.approx(2 * row["items_per_second"])  # Ask, and stop.
    assert row["compile_seconds"] > 0
    assert row["live_milliseconds"] is not None


def test_the_table_names_the_device_and_has_a_row_for_each_policy(bench):
    lines = bench().splitlines()
    assert lines[1].startswith("On cpu") or lines[1].startswith("On gpu")
    assert [len(line.split()) for line in lines if line.startswith("best-single")] == [7]

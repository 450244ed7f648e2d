import json
import zipfile

import jax
import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from jaxdeleg.cli.solve import solve
from jaxdeleg.errors import InputError
from jaxdeleg.games import read_nfg
from jaxdeleg.games.game_files import read_batch

HEADER = 'NFG 1 R "A \\"small\\" game" { "Ann" "Bo" }'
PAYOFF_FORM = HEADER + " { 3 2 }\n\n1 -1/2 0 0 2.5 1e1 .5 4 1 -1/2 7 8\n"
OUTCOME_FORM = (
    HEADER + '\n{ { "a" "b {" "c" } { "l" "r" } }\n"A comment"\n'
    '{ { "" 1, -1/2 } { "x" 5/2 10 } { "" 1/2,4 } { "" 7, 8 } }\n1 0 2 3 1 4'
)
CHICKEN = HEADER + '{ { "yield" "[red]dare\x1b" } { "yield" "dare" } } 6 6 7 2 2 7 0 0'


def run(path, *options):
    app = typer.Typer()
    app.command()(solve)
    return CliRunner().invoke(app, [str(path), *options], catch_exceptions=False)


@pytest.fixture(autouse=True)
def quick_compiles():
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "game.nfg").write_bytes(text.encode(encoding))
        return tmp_path / "game.nfg"

    return save


@pytest.mark.parametrize(
    "text",
    [PAYOFF_FORM, OUTCOME_FORM, "\ufeff" + PAYOFF_FORM.replace("\n", "\r\n").replace("NFG", "nfg")],
)
def test_both_forms_count_through_the_first_player_fastest(saved, text):
    game = read_nfg(saved(text))
    assert (game.title, game.players) == ('A "small" game', ["Ann", "Bo"])
    assert game.payoffs.tolist() == [[[1, 0.5], [0, 1], [2.5, 7]], [[-0.5, 4], [0, -0.5], [10, 8]]]


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "line 1: expected the header NFG 1 R"),
        ("EFG 2 R", "found 'EFG'"),
        (PAYOFF_FORM[:-3], "line 3: expected payoff 12 of 12.*the end of the file"),
        (PAYOFF_FORM + "9", "line 4: expected the end of the file after 6 profiles"),
        (PAYOFF_FORM.replace("2.5", "2,5"), "line 3: expected payoff 6 of 12.*found ','"),
        (PAYOFF_FORM.replace("2.5", "1/0"), "found '1/0'"),
        (PAYOFF_FORM.replace("2.5", "1e999"), "finite number"),
        (PAYOFF_FORM.replace("3 2", "3"), r"2 players with \[3\] strategies"),
        (PAYOFF_FORM.replace("3 2", "99999 99999"), "over 10,000,000 payoffs"),
        (OUTCOME_FORM.replace("1 0 2", "1 0 5"), "line 5: expected outcome 3 of 6, from 0 to 4"),
        (OUTCOME_FORM.replace("7, 8", "7, 8, 9"), "line 4: expected '}' after 2 payoffs"),
        ('NFG 1 R "never closed', "a label between double quotes"),
    ],
)
def test_a_bad_file_is_named_with_the_place_and_the_cause(saved, text, message):
    with pytest.raises(InputError, match=f"game.nfg.*{message}"):
        read_nfg(saved(text))


def test_sizes_are_refused_as_they_are_declared(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as file, file.open("payoffs.npy", "w") as member:
        header = {"descr": "|i1", "fortran_order": False, "shape": (10**8, 2, 2, 2)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(InputError, match="6,400,000,000 bytes; the limit"):
        read_batch(tmp_path / "a.npz")
    (tmp_path / "a.nfg").write_text('NFG 1 R "" {' + '"a" ' * 1000)
    with pytest.raises(InputError, match="at most 20 entries"):
        read_nfg(tmp_path / "a.nfg")


def test_another_encoding_is_named(saved):
    with pytest.raises(InputError, match="not UTF-8"):
        read_nfg(saved(PAYOFF_FORM, "utf-16"))


def test_nash_as_json_and_as_text(saved):
    report = json.loads(run(saved(CHICKEN), "--json").stdout)
    by_payoff = sorted(report["equilibria"], key=lambda each: each["payoffs"])
    assert [each["payoffs"][0] for each in by_payoff] == pytest.approx([2, 14 / 3, 7], abs=1e-14)
    assert by_payoff[0]["strategies"] == [[1, 0], [0, 1]]
    assert (report["status"], report["complete"]) == ("solved", True)
    assert "[red]dare\\x1b: 0.333333" in run(saved(CHICKEN)).stdout


def test_the_other_concepts(saved):
    def only(concept):
        (found,) = json.loads(run(saved(CHICKEN), "--concept", concept, "--json").stdout)[
            "equilibria"
        ]
        return found

    assert np.ravel(only("correlated")["joint"]) == pytest.approx([0.5, 0.25, 0.25, 0])
    assert np.ravel(only("correlated")["strategies"]) == pytest.approx([0.75, 0.25] * 2)
    assert "(yield, dare): 0.25" in run(saved(CHICKEN), "--concept", "correlated").stdout
    assert only("stackelberg")["payoffs"] == pytest.approx([7, 2])


def test_three_players_get_their_pure_equilibria_or_one_mixed(tmp_path):
    a, b, c = np.indices((2, 2, 2))
    agree, chase = [(a == b) & (b == c)] * 3, [(a == b) * (1 + a), b == c, c != a]
    np.savez(tmp_path / "games.npz", payoffs=np.array([agree, chase]))
    first, second = json.loads(run(tmp_path / "games.npz", "--json").stdout)["games"]
    assert [each["payoffs"] for each in first["equilibria"]] == [[1, 1, 1]] * 2
    assert np.array(second["equilibria"][0]["strategies"])[:, 0] == pytest.approx(
        [1 / 2, 2 / 3, 1 / 2]
    )
    assert not first["complete"]
    assert first["note"].startswith("Only pure") and "one mixed one" in second["note"]
    assert "Only pure equilibria are listed" in run(tmp_path / "games.npz").stdout
    with pytest.raises(InputError, match=r"games\.npz: A Stackelberg game has 2 players"):
        run(tmp_path / "games.npz", "--concept", "stackelberg")


def test_a_batch_larger_than_one_block_keeps_its_order(tmp_path):
    prizes = np.arange(1, 8194)[:, None, None] * np.array([[1, 1], [0, 0]])
    np.savez(tmp_path / "games.npz", row_payoffs=prizes, col_payoffs=prizes.swapaxes(1, 2))
    reports = json.loads(run(tmp_path / "games.npz", "--json").stdout)["games"]
    assert [each["equilibria"][0]["payoffs"][0] for each in reports] == list(range(1, 8194))
    assert "And 8,173 more games" in run(tmp_path / "games.npz").stdout


@pytest.mark.parametrize(
    "arrays, message",
    [
        ({"a": np.eye(2)}, r"needs payoffs, or row_payoffs and col_payoffs, but holds \['a'\]"),
        ({"row_payoffs": np.eye(2), "col_payoffs": np.eye(3)}, "must share one shape"),
        ({"payoffs": np.zeros((4, 3, 2, 2))}, r"must have shape \[games, players"),
        ({"payoffs": np.full((1, 2, 2, 2), np.nan)}, r"game 0: player 0's payoff at \[0, 0\]"),
        ({"payoffs": np.array([{}])}, "real numbers, not object"),
        ({"payoffs": np.array(["1"])}, "must hold real numbers"),
    ],
)
def test_a_bad_batch_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "games.npz", **arrays)
    with pytest.raises(InputError, match=message):
        run(tmp_path / "games.npz")


def test_a_three_player_file_says_that_only_pure_equilibria_are_listed(saved):
    game = saved('NFG 1 R "" { "a" "b" "c" } { 2 2 2 } 1 1 1 ' + "0 0 0 " * 6 + "2 2 2")
    assert "Only pure equilibria are listed" in run(game).stdout
    assert "Only pure" not in run(game, "--concept", "Correlated").stdout
    with pytest.raises(InputError, match="--concept must be one of nash, correlated"):
        run(game, "--concept", "best")

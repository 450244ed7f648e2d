"""`jaxdeleg solve`: the equilibria of a game in a file."""

import collections
import itertools
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxdeleg.cli.compile_cache import use_compile_cache
from jaxdeleg.cli.terminal import say, show_table
from jaxdeleg.errors import InputError

if TYPE_CHECKING:
    from jaxdeleg.games.equilibria.concepts import Report
    from jaxdeleg.games.game_files import Game

_GAMES_SHOWN = 20


def solve(
    game: Annotated[Path, typer.Argument(help="A Gambit .nfg file, or an .npz batch of games.")],
    concept: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="Such as nash (all extreme equilibria), correlated or coarse-correlated (the one "
            "with the most welfare), or stackelberg (the first player's best commitment).",
        ),
    ] = "nash",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Find the equilibria of a game. Exit status 1 means that some game was not solved."""
    import numpy as np

    from jaxdeleg.checks import check_choice
    from jaxdeleg.games.equilibria.concepts import CONCEPTS, solve_batch
    from jaxdeleg.games.game_files import read_batch, read_nfg

    concept = concept.lower()
    check_choice("--concept", concept, *CONCEPTS)
    if not game.is_file():
        raise InputError(f"{game}: {'is a folder' if game.is_dir() else 'no such file'}.")
    named = None if game.suffix.lower() == ".npz" else read_nfg(game)
    payoffs = read_batch(game) if named is None else np.asarray(named.payoffs)[None]
    use_compile_cache()
    statuses: collections.Counter[str] = collections.Counter()
    notes = set()

    def counted() -> Iterator["Report"]:
        for report in solve_batch(payoffs, concept):
            statuses[report["status"]] += 1
            notes.add(report.get("note"))
            yield report

    reports = counted()
    try:
        first = next(reports)
    except InputError as error:
        raise InputError(f"{game}: {error}") from None
    if named is None:
        (_print_batch if as_json else _show_batch)(itertools.chain([first], reports))
    elif as_json:
        print(json.dumps({**first, "players": named.players, "actions": named.actions}), flush=True)
    else:
        _show_game(named, first)
    if not as_json:
        for note in sorted(filter(None, notes)):
            say(note)
    if unsolved := len(payoffs) - statuses["solved"]:
        print(f"jaxdeleg: {unsolved:,} of {len(payoffs):,} games not solved.", file=sys.stderr)
        raise typer.Exit(1)


def _print_batch(reports: Iterable["Report"]) -> None:
    """Prints one JSON object, a game to a line, without holding all games in memory."""
    for index, report in enumerate(reports):
        print(",\n" if index else '{"games": [\n', json.dumps(report), sep="", end="")
    print("\n]}", flush=True)


def _show_batch(reports: Iterator["Report"]) -> None:
    def line(index: int, report: "Report") -> list[object]:
        payoffs = [found["payoffs"] for found in report["equilibria"]]
        best: list[float] = max(payoffs, key=sum, default=[])
        return [index, report["status"], len(report["equilibria"]), ", ".join(map(_figure, best))]

    lines = list(map(line, range(_GAMES_SHOWN), reports))
    show_table(["game", "status", "equilibria", "payoffs at the most welfare"], lines)
    if more := sum(1 for _ in reports):
        say(f"And {more:,} more games. Use --json for every equilibrium of every game.")


def _show_game(game: "Game", report: "Report") -> None:
    if game.title:
        say(game.title)
    for number, found in enumerate(report["equilibria"], start=1):
        say(f"Equilibrium {number} of {len(report['equilibria'])}")
        plays = map(_lottery, game.actions, found["strategies"])
        payoffs = map(_figure, found["payoffs"])
        show_table(["player", "plays", "payoff"], zip(game.players, plays, payoffs, strict=True))
        if "joint" in found:
            import numpy as np

            profiles = (f"({', '.join(names)})" for names in itertools.product(*game.actions))
            say(f"Advice: {_lottery(profiles, np.ravel(found['joint']))}")
        say()
    if report.get("degenerate"):
        say("The game is degenerate: mixtures of these equilibria may be equilibria too.")
    if report.get("complete") is False and "note" not in report:
        say("The list may be incomplete.")
    if report["gap"] is not None:
        say(f"Largest gain from deviating: {report['gap']:.1g}")


def _lottery(names: Iterable[str], chances: Iterable[float]) -> str:
    pairs = zip(names, chances, strict=True)
    return ", ".join(f"{name}: {_figure(chance)}" for name, chance in pairs if chance > 1e-12)


def _figure(value: float) -> str:
    return f"{value:.6g}"

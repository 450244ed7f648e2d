"""Reads games from Gambit's `.nfg` files and batches of games from NumPy's `.npz` files."""

import dataclasses
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

import numpy as np
from jaxtyping import Float

from jaxdeleg.errors import InputError
from jaxdeleg.storage.paths import accessing, as_path

MAX_PAYOFFS = 10_000_000
MAX_PLAYERS = 20
MAX_BYTES = 2**31

_TOKEN = re.compile(r'"(?:\\.|[^"\\]+)*+"|[{},"]|[^\s{},"]+', re.DOTALL)
_DECIMAL = r"(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d+)?"
_NUMBER = re.compile(rf"([-+]?{_DECIMAL})(?:/({_DECIMAL}))?", re.ASCII)
# What zipfile and NumPy's parser of headers raise on a damaged file.
_DAMAGED = (
    *(zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError),
    *(ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError),
)

Item = TypeVar("Item")


@dataclasses.dataclass(frozen=True)
class Game:
    """A game in normal form, with its names."""

    title: str
    players: list[str]
    actions: list[list[str]]
    payoffs: Float[np.ndarray, "players *actions"]


class _Tokens:
    """A tokenizer for `.nfg` files, which raises every syntax error with its line number."""

    def __init__(self, path: Path, text: str) -> None:
        self._path, self._text, self._matches = path, text, _TOKEN.finditer(text)
        self.next, self._start = "", 0
        self.take()

    def take(self) -> str:
        """Returns the next token and moves on. At the end of the file, `next` is empty."""
        taken, match = self.next, next(self._matches, None)
        self.next, self._start = (match[0], match.start()) if match else ("", self._start)
        return taken

    def fail(self, wanted: str) -> NoReturn:
        found = repr(self.next[:40]) if self.next else "the end of the file"
        line = self._text.count("\n", 0, self._start) + 1
        raise InputError(f"{self._path}, line {line}: expected {wanted}, found {found}.")

    def word(self, wanted: str, *spellings: str) -> None:
        if self.next.upper() not in spellings:
            self.fail(wanted)
        self.take()

    def at_label(self) -> bool:
        return len(self.next) > 1 and self.next[0] == '"'

    def label(self) -> str:
        if not self.at_label():
            self.fail("a label between double quotes")
        return re.sub(r'\\(["\\])', r"\1", self.take()[1:-1])

    def whole(self, what: str, lowest: int, highest: int) -> int:
        if not (re.fullmatch("[0-9]{1,18}", self.next) and lowest <= int(self.next) <= highest):
            self.fail(f"{what}, from {lowest} to {highest:,}")
        return int(self.take())

    def number(self, what: str) -> float:
        match = _NUMBER.fullmatch(self.next)
        divisor = float(match[2] or 1) if match else 0
        value = float(match[1]) / divisor if match and divisor else math.nan
        if not math.isfinite(value):
            self.fail(f"{what}, a finite number such as 2, -0.5 or 1/3")
        self.take()
        return value

    def braced(self, item: Callable[[], Item], most: int = MAX_PAYOFFS) -> list[Item]:
        self.word("'{'", "{")
        items: list[Item] = []
        while self.next != "}":
            if len(items) == most:
                self.fail(f"'}}' after at most {most:,} entries")
            items.append(item())
        self.take()
        return items


def read_nfg(path: str | Path) -> Game:
    """Reads a strategic game in Gambit's `.nfg` format, in payoff or outcome form.

    Args:
        path: The file.

    Returns:
        The title, the names of the players and their actions, and the payoffs in float64.
    """
    path = as_path(path, "the game")
    try:
        with accessing(path):
            _check_bytes(path.stat().st_size, path)
            tokens = _Tokens(path, path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}, byte {error.start}: not UTF-8 text. Save it as UTF-8.") from None
    for wanted, *spellings in (["NFG"], ["1"], ["R", "D"]):
        tokens.word("the header NFG 1 R of a Gambit strategic game", wanted, *spellings)
    title, players = tokens.label(), tokens.braced(tokens.label, MAX_PLAYERS)

    def strategies() -> list[str] | range:
        if tokens.next == "{":
            return tokens.braced(tokens.label)
        return range(1, 1 + tokens.whole("a number of strategies", 1, MAX_PAYOFFS))

    actions = tokens.braced(strategies, MAX_PLAYERS)
    counts = [len(own) for own in actions]
    if not 1 <= len(players) == len(counts) <= MAX_PLAYERS or 0 in counts:
        raise InputError(
            f"{path}, header: {len(players)} players with {counts} strategies. A game has 1 to "
            f"{MAX_PLAYERS} players, each with at least one strategy."
        )
    profiles = math.prod(counts)
    if profiles * len(players) > MAX_PAYOFFS:
        raise InputError(f"{path}, header: {counts} strategies make over {MAX_PAYOFFS:,} payoffs.")
    if tokens.at_label():
        tokens.take()  # The comment.

    read_body = _outcome_body if tokens.next == "{" else _payoff_body
    by_profile = read_body(tokens, profiles, len(players))
    if tokens.next:
        tokens.fail(f"the end of the file after {profiles:,} profiles")
    # The file counts through the first player's strategies fastest.
    payoffs = by_profile.reshape(*reversed(counts), len(players)).T
    return Game(title, players, [list(map(str, own)) for own in actions], payoffs)


def _payoff_body(tokens: _Tokens, profiles: int, players: int) -> np.ndarray:
    total = profiles * players
    return np.array([tokens.number(f"payoff {index + 1} of {total}") for index in range(total)])


def _outcome_body(tokens: _Tokens, profiles: int, players: int) -> np.ndarray:
    def outcome() -> list[float]:
        tokens.word("'{' to open an outcome", "{")
        tokens.label()
        payoffs = []
        for player in range(players):
            payoffs.append(tokens.number(f"the payoff of player {player + 1}"))
            if tokens.next == ",":
                tokens.take()
        tokens.word(f"'}}' after {players} payoffs", "}")
        return payoffs

    outcomes = np.array([[0.0] * players, *tokens.braced(outcome)])  # Outcome 0 pays nothing.
    last = len(outcomes) - 1
    chosen = [tokens.whole(f"outcome {i + 1} of {profiles}", 0, last) for i in range(profiles)]
    return outcomes[chosen]


def read_batch(path: str | Path) -> Float[np.ndarray, "games players *actions"]:
    """Reads games of one shape from an `.npz` file, as float64.

    The file holds either `payoffs` [games, players, actions of player 0, ...], or `row_payoffs`
    and `col_payoffs`, each [games, rows, columns] or [rows, columns].
    """
    arrays = _load_arrays(as_path(path, "the batch"))
    if "payoffs" in arrays:
        payoffs = arrays["payoffs"]
    else:
        row, col = arrays["row_payoffs"], arrays["col_payoffs"]
        if row.shape != col.shape or row.ndim not in (2, 3):
            raise InputError(
                f"{path}: row_payoffs and col_payoffs must share one shape [games, rows, columns], "
                f"not {list(row.shape)} and {list(col.shape)}."
            )
        payoffs = np.stack([row, col], -3) if row.ndim == 3 else np.stack([row, col])[None]
    if payoffs.ndim < 3 or payoffs.shape[1] != payoffs.ndim - 2 or payoffs.size == 0:
        raise InputError(
            f"{path}: payoffs must have shape [games, players, actions of player 0, ...] with no "
            f"empty axis, not {list(payoffs.shape)}."
        )
    if not np.isfinite(payoffs).all():
        game, player, *profile = np.argwhere(~np.isfinite(payoffs))[0].tolist()
        raise InputError(
            f"{path}, game {game}: player {player}'s payoff at {profile} is not finite."
        )
    return payoffs.astype(np.float64, copy=False)


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    with accessing(path), path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _payoff_arrays(archive, path)
        except InputError:
            raise
        except _DAMAGED as error:
            cause = f"{str(error)!r:.120}"
            raise InputError(f"{path}: not an .npz file of numeric arrays ({cause}).") from None


def _payoff_arrays(archive: zipfile.ZipFile, path: Path) -> dict[str, np.ndarray]:
    """Reads the arrays' headers first, so that none is made that would be refused."""
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    wanted = ["payoffs"] if "payoffs" in members else ["row_payoffs", "col_payoffs"]
    if not members.keys() >= {*wanted}:
        raise InputError(
            f"{path}: needs payoffs, or row_payoffs and col_payoffs, but holds "
            f"{sorted(members)!r:.200}."
        )
    size, npy = 0, np.lib.format
    for name in wanted:
        if members[name].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("NumPy does not pack by this method")
        with archive.open(members[name]) as stream:
            is_first = npy.read_magic(stream) == (1, 0)
            read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, _, dtype = read(stream)
        if dtype.kind not in "biuf":
            raise InputError(f"{path}: {name} must hold real numbers, not {dtype}.")
        size += 8 * abs(math.prod(shape))
    _check_bytes(max(size, sum(member.file_size for member in members.values())), path)
    return {name: npy.read_array(archive.open(members[name])) for name in wanted}


def _check_bytes(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path}: would take {size:,} bytes; the limit is {MAX_BYTES:,}.")

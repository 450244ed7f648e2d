"""The log of decisions: a long table in JSON Lines, with a row for each answered call."""

import hashlib
import json
import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import filelock

from jaxdeleg.errors import InputError
from jaxdeleg.limits import CELL_BYTES, LIMITS
from jaxdeleg.messages import storable
from jaxdeleg.serve.server.exchange import Answered, Exchange
from jaxdeleg.storage.paths import accessing, explained
from jaxdeleg.tables.answers.replies import SHORT

log = logging.getLogger("jaxdeleg.serve")

_OPENING = b'{"item": "chatcmpl-'
_LONGEST_TEXT = LIMITS[CELL_BYTES] // 4
_LONGEST_ROW = 16 * LIMITS[CELL_BYTES]


class DecisionLog:
    """Appends to a log. If a write fails, its rows are dropped whole and the server goes on.

    Args:
        with_prompts: Whether to keep questions and whole replies. If not, a row has only the
            answer that was found, and of a long one only a digest.

    Attributes:
        error: Why the last write failed, if it did.
    """

    def __init__(self, path: Path, *, with_prompts: bool) -> None:
        if path.suffix != ".jsonl":
            raise InputError(f"--log: the name {path} must end in .jsonl")
        self.with_prompts = with_prompts
        self.error: str | None = None
        self._lock = filelock.FileLock(path.with_name(f".{path.name}.lock"), blocking=False)
        with accessing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise InputError(f"{path}: another server is writing to it") from None
            self._file = open(path, "a+b", buffering=0, opener=_private)  # noqa: SIM115
            self._file.seek(0)
            if not _OPENING.startswith(self._file.read(len(_OPENING))):
                self.close()
                raise InputError(f"{path}: already exists and is no log of decisions")
            self._drop_partial_row()

    def add(self, exchange: Exchange, replies: Sequence[Answered], *, shadow: bool = False) -> bool:
        """Writes some of a request's calls, and returns whether that worked."""
        samples: Counter[str] = Counter()
        lines = []
        for reply in replies:
            completion, usage = reply.completion, reply.completion.usage
            row = {
                "item": exchange.id,
                "agent": reply.agent,
                "sample": samples[reply.agent],
                "answer": _discreet(reply.answer or ""),
                "confidence": reply.confidence,
                "cost": reply.cost,
                "latency": round(completion.latency, 4),
                "input_tokens": usage.input,
                "output_tokens": usage.output,
                "cached_tokens": usage.cached,
                "created": exchange.created,
                "route": "shadow" if shadow else exchange.route,
                "chosen": reply is exchange.winner,
            }
            if self.with_prompts:
                row["answer"] = completion.text[-_LONGEST_TEXT:]
                row["text"] = exchange.request.question[-_LONGEST_TEXT:]
            samples[reply.agent] += 1
            lines.append(json.dumps(row, ensure_ascii=False) + "\n")
        data, end = storable("".join(lines)).encode(), self._file.seek(0, os.SEEK_END)
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(end)
            if self.error is None:
                log.error("Decisions are not being logged: %s", explained(error))
            self.error = explained(error)
            return False
        self.error = None
        return True

    def close(self) -> None:
        self._file.close()
        self._lock.release()

    def _drop_partial_row(self) -> None:
        """Removes what a crash left of the last row."""
        size = self._file.seek(0, os.SEEK_END)
        start = self._file.seek(max(0, size - _LONGEST_ROW))
        if (end := start + self._file.read(size - start).rfind(b"\n") + 1) < size:
            self._file.truncate(end)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _discreet(answer: str) -> str:
    """A long answer may repeat the prompt. Its digest still shows which agents agree."""
    if len(answer) <= SHORT:
        return answer
    return "sha" + hashlib.sha256(answer.encode(errors="replace")).hexdigest()[:16]

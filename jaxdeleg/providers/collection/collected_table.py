"""The table that `collect` leaves in its folder. It is made anew from the journal each time."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxdeleg.errors import InputError
from jaxdeleg.limits import CELL_BYTES, LIMITS
from jaxdeleg.messages import storable
from jaxdeleg.providers.collection.journal import Entry
from jaxdeleg.providers.collection.ledger import ANSWER, GRADE, CallId, Ledger, setup_of
from jaxdeleg.providers.collection.questions import Question, digest
from jaxdeleg.providers.completions import Usage
from jaxdeleg.providers.hosted import HostedAgent
from jaxdeleg.providers.prompts import grade_in
from jaxdeleg.providers.token_confidence import confidence
from jaxdeleg.storage.paths import writing
from jaxdeleg.tables.answers.forms import choose_rule
from jaxdeleg.tables.answers.rule import AnswerRule
from jaxdeleg.tables.codes import Coded, encode

ANSWERS, ITEMS, FAILURES = "answers.jsonl", "items.jsonl", "failures.jsonl"
_LONGEST_REPLY = LIMITS[CELL_BYTES] // 4  # Of a longer one, the table has the end.
Row = dict[str, Any]


class Folder:
    """The questions and agents of a folder: those of this run, and those of earlier ones."""

    def __init__(
        self,
        path: Path,
        ledger: Ledger,
        questions: Iterable[Question],
        agents: Mapping[str, HostedAgent],
        extract: str = "auto",
    ) -> None:
        self.path, self.ledger, self.agents, self.extract = path, ledger, agents, extract
        self.questions = {question.item: question for question in (*self._earlier(), *questions)}
        self._prompts = {item: digest(question.text) for item, question in self.questions.items()}
        self._confidences: dict[tuple[CallId, AnswerRule, int | None], float | None] = {}

    def answers(self) -> dict[CallId, Entry]:
        """Returns the replies to today's questions under each agent's latest settings."""
        setups = {call.agent: call.setup for call in self.ledger.replies if call.task == ANSWER}
        setups |= {name: setup_of(agent) for name, agent in self.agents.items()}
        current = {}
        for call, entry in self.ledger.replies.items():
            agent = self.agents.get(call.agent)
            if (
                call.task == ANSWER
                and (call.setup, call.prompt) == (setups[call.agent], self._prompts.get(call.item))
                and (not agent or self.ledger.reply(call, agent.max_tokens))
            ):
                current[call] = entry
        return dict(sorted(current.items()))

    def rows(self) -> list[Row]:
        """Returns a row for each of `answers`, without its grade and confidence."""
        return [self._row(call, entry) for call, entry in self.answers().items()]

    def write(self) -> list[Row]:
        """Replaces the table, one whole file at a time, and returns its rows of answers."""
        answers, rows = self.answers(), self.rows()
        self._add_grades(rows)
        if any(entry["tokens"] for entry in answers.values()):
            rule = self._rule(rows)
            for row, (call, entry) in zip(rows, answers.items(), strict=True):
                if (known := (call, rule, entry["cut_at"])) not in self._confidences:
                    self._confidences[known] = confidence(entry["text"], entry["tokens"], rule)
                row["confidence"] = self._confidences[known]
        # In this order, a kill never leaves an old answer beside a changed question.
        self._replace(ANSWERS, rows)
        self._replace(ITEMS, [question._asdict() for question in self.questions.values()])
        failures = [
            {"item": call.item, "agent": call.agent, "sample": call.sample, "task": call.task}
            | {"status": entry["status"], "error": entry["error"]}
            for call, entry in self.ledger.failures.items()
            if call.agent in self.agents and call.setup == setup_of(self.agents[call.agent])
        ]
        self._replace(FAILURES, failures)
        return rows

    def _earlier(self) -> list[Question]:
        if not (path := self.path / ITEMS).exists():
            return []
        try:
            return [Question(**json.loads(line)) for line in path.read_bytes().splitlines()]
        except (ValueError, TypeError):
            raise InputError(f"{path}: not as collect wrote it; move it away") from None

    def _row(self, call: CallId, entry: Entry) -> Row:
        usage, agent = entry["usage"], self.agents.get(call.agent)
        return {
            "item": call.item,
            "agent": call.agent,
            "sample": call.sample,
            "answer": storable(entry["text"][-_LONGEST_REPLY:]),
            "cost": agent.tariff.cost(Usage(**usage)) if agent and agent.tariff else entry["cost"],
            "latency": round(entry["latency"], 4),
            "input_tokens": usage["input"],
            "output_tokens": usage["output"],
            "cached_tokens": usage["cached"],
            "reasoning_tokens": usage["reasoning"] or None,
        }

    def _add_grades(self, rows: Sequence[Row]) -> None:
        """Scores an item only once all its replies are graded: a gap would count as wrong."""
        grades = {
            (call.item, call.prompt): {"score": grade, "graded_by": call.agent}
            for call, entry in self.ledger.replies.items()
            if call.task == GRADE and (grade := grade_in(entry["text"])) is not None
        }
        by_item: dict[str, list[Row]] = {}
        for row in rows if grades else ():
            if self.questions[row["item"]].label is None:
                by_item.setdefault(row["item"], []).append(row)
        for item, own in by_item.items():
            text = self.questions[item].text
            keys = [(item, digest(text, row["answer"])) for row in own]
            if all(
                key in grades or not row["answer"].strip()
                for key, row in zip(keys, own, strict=True)
            ):
                for key, row in zip(keys, own, strict=True):
                    row.update(grades.get(key, {"score": 0}))

    def _rule(self, rows: Sequence[Row]) -> AnswerRule:
        """Returns the rule by which `run` will read these rows."""
        item = _coded([row["item"] for row in rows])
        questions = [self.questions[name] for name in item.texts.to_pylist()]
        scores = np.array([row.get("score", np.nan) for row in rows], float)
        return choose_rule(
            _coded([row["answer"] for row in rows]),
            item.codes,
            _coded([question.label for question in questions]),
            _coded([question.text for question in questions]),
            None if np.isnan(scores).all() else scores,
            self.extract,
            verbatim=False,
        )

    def _replace(self, name: str, rows: Sequence[Row]) -> None:
        path, draft = self.path / name, self.path / f".{name}.draft"
        if not rows:
            path.unlink(missing_ok=True)
            return
        try:
            with writing(path), draft.open("w", encoding="utf-8") as file:
                for row in rows:
                    given = {column: value for column, value in row.items() if value is not None}
                    file.write(storable(json.dumps(given, ensure_ascii=False)) + "\n")
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            with suppress(OSError):
                draft.unlink()


def _coded(texts: Sequence[str | None]) -> Coded:
    return encode(pa.chunked_array([texts], pa.large_string()), trim=False)

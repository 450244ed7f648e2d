"""`load`: from files, folders and data frames to an `AnswerTable`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed
from jaxdeleg.tables.features import GROUP, TEXT, feature_names
from jaxdeleg.tables.ingest.build import build, build_votes
from jaxdeleg.tables.ingest.options import Options
from jaxdeleg.tables.ingest.prices import Prices
from jaxdeleg.tables.ingest.sheet import Sheet, stack
from jaxdeleg.tables.ingest.sources import Found, Source, read_agents
from jaxdeleg.tables.table import AnswerTable
from jaxdeleg.tables.votes import Votes

_BUILT_IN = Path(__file__).parents[1] / "builtin"


def load(
    source: Source | Sequence[Source] | None = None,
    *,
    agents: Source | Sequence[str] | dict[str, float] | None = None,
    columns: Mapping[str, str] | None = None,
    cells: str = "answers",
    blank: str = "empty",
    filter: str | None = None,
    metric: str | None = None,
    score_range: tuple[float, float] | None = None,
    extract: str = "auto",
    verbatim: bool = False,
    ignore_costs: bool = False,
    features: str | Sequence[str] = (),
    encoder: str | None = None,
) -> AnswerTable:
    """Reads cached answers. The order of rows and of sources never changes the result.

    Args:
        source: A long or wide table (CSV, TSV, xlsx, Parquet, JSON Lines or a DataFrame), a log of
            lm-evaluation-harness, Inspect or HELM, a folder of either, or a list of these. With
            none, the built-in table.
        agents: The agents to use, in order: a table of `agent` and optionally `cost` (per call) or
            `input_price` and `output_price` (per million tokens), a list of names, or a dict of
            prices per call. Prices given here replace the table's own.
        columns: The column for each role where names leave doubt, as in `{"label": "gold"}`.
            `"subject+id"` joins two columns, and `""` says that no column has the role.
        cells: What the agents' columns of a wide table hold: "answers" or "scores".
        blank: What a blank answer means: "empty" (asked and paid, but no vote) or "unasked".
        filter: Which filter of lm-evaluation-harness to read, if its filters disagree.
        metric: Which metric or scorer of a log gives the score, instead of the first.
        score_range: The worst and the best score, such as `(1, 10)`, if they are not 0 and 1.
        extract: How to find the answer in a reply. "auto" goes by the form that the table's answers
            take. The others are "none", "choice", "number", "math", "json:FIELD" and
            "regex:PATTERN".
        verbatim: Whether answers match only if they are equal to the letter. Replies are then
            taken whole, unless `extract` names a rule.
        ignore_costs: Whether each call costs 1, whatever prices there are.
        features: What policies may know of an item before they ask: "text", "group", and the
            names of columns of numbers or categories. For an array, use `with_features`.
        encoder: A sentence encoder for the text, in place of hashed words: a model of the Hugging
            Face Hub or a folder, with `tokenizer.json` and `onnx/model.onnx`.

    Raises:
        InputError: With one line that names the file, the place and the cause.
    """
    wanted = feature_names(features)
    options = Options(
        columns={} if columns is None else columns,
        cells=cells,
        blank=blank,
        filter=filter,
        metric=metric,
        extract=extract,
        score_range=score_range,
        features=tuple(each for each in wanted if each not in (GROUP, TEXT)),
    )
    given_prices = None if agents is None else read_agents(agents, options)
    rows, item_tables, own_prices = _read(source, options)
    table = build(
        rows,
        item_tables=item_tables,
        own_prices=own_prices,
        given_prices=given_prices,
        extract=extract,
        verbatim=verbatim,
        score_range=options.score_range,
        ignore_costs=ignore_costs,
        features=wanted,
        encoder=encoder,
    )
    del rows
    pa.default_memory_pool().release_unused()  # Arrow would keep what a sweep needs next.
    return table


def load_votes(
    source: Source | Sequence[Source] | None = None,
    *,
    agents: Source | Sequence[str] | dict[str, float] | None = None,
    verbatim: bool = False,
    use_labels: bool = False,
    **reading: Any,
) -> Votes:
    """Reads what `load` does, with its options, but into rows instead of arrays of all cells."""
    if unknown := reading.keys() - {each.name for each in fields(Options)}:
        raise InputError(f"there is no option {listed(sorted(unknown))} for reading votes")
    options = Options(**{name: value for name, value in reading.items() if value is not None})
    chosen = None if agents is None else read_agents(agents, options)
    rows, item_tables, _ = _read(source, options)
    return build_votes(rows, item_tables, chosen, options.extract, verbatim, use_labels)


def _read(
    source: Source | Sequence[Source] | None, options: Options
) -> tuple[Sheet, list[Sheet], list[Prices]]:
    """Returns all rows of answers, the tables of items, and the tables of agents."""
    given = _BUILT_IN if source is None else source
    is_one = isinstance(given, str | bytes | pd.DataFrame | Mapping)
    sources: list[Any] = list(given) if isinstance(given, Iterable) and not is_one else [given]
    if not sources:
        raise InputError("no table was given: the list of sources is empty")
    names = ["DataFrame" if isinstance(each, pd.DataFrame) else str(each) for each in sources]
    name = names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")

    found = Found(options)
    for each in sources:
        found.add(each)
    answers, item_tables, own_prices = found.parts()
    rows = stack(answers, "built-in" if source is None else name)
    return replace(rows, notes=(*found.notes, *rows.notes)), item_tables, own_prices

"""Recognises other tools' exports, and supplies the `--columns` to read each by."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxdeleg.tables.codes import BLANK, encode
from jaxdeleg.tables.ingest.columns import RECORD_KEY
from jaxdeleg.tables.ingest.nested import with_paths
from jaxdeleg.tables.ingest.options import Options
from jaxdeleg.tables.ingest.sheet import Sheet


class Export(NamedTuple):
    """A tool's table of results.

    Attributes:
        tool: Its name.
        signs: The columns that identify it. A table must have all of them.
        columns: `ROLE=NAME` as for `--columns`. Of `A|B`, the first that has any value is read. A
            star stands for each column that starts so, if there is only one.
        within: If given, the file's folder must be in a folder of one of these names.
    """

    tool: str
    signs: str
    columns: str
    within: tuple[str, ...] = ()


_OPENCOMPASS = (  # Its predictions, and two forms of its results: signs, item, other columns.
    ("origin_prompt", RECORD_KEY, "answer=prediction label=gold|reference text=origin_prompt"),
    (
        "origin_prediction",
        RECORD_KEY,
        "answer=predictions label=references score=correct.0|correct text=prompt",
    ),
    ("pred", "example_abbr", "answer=pred.0 label=answer.0 score=correct.0|is_correct.0"),
)
_OPENCOMPASS_FILES = (  # In its own folders, and copied out of them.
    ("item=file_name+{} agent=folder_name group=file_name", ("predictions", "results")),
    ("item={} agent=file_name", ()),
)

EXPORTS = (
    Export(
        "promptfoo",
        "testIdx promptIdx provider",
        "item=testIdx agent=provider.label|provider.id|provider.label+promptIdx"
        "|provider.id+promptIdx|provider answer=response.output score=success text=vars"
        " latency=latencyMs cost=response.cost|cost input_tokens=response.tokenUsage.prompt"
        " output_tokens=response.tokenUsage.completion",
    ),
    Export(
        "OpenAI Batch",
        "custom_id response",
        "item=custom_id agent=response.body.model"
        " answer=response.body.choices.0.message.content|response.body.choices.0.text"
        "|response.body.output.-1.content.text"
        " input_tokens=response.body.usage.prompt_tokens|response.body.usage.input_tokens"
        " output_tokens=response.body.usage.completion_tokens|response.body.usage.output_tokens"
        " cached_tokens=response.body.usage.prompt_tokens_details.cached_tokens"
        "|response.body.usage.input_tokens_details.cached_tokens",
    ),
    *(
        Export("OpenCompass", f"{item} {sign}", f"{ids.format(item)} {columns}", within)
        for ids, within in _OPENCOMPASS_FILES
        for sign, item, columns in _OPENCOMPASS
    ),
    Export(
        "LLMRouterBench",
        "origin_query index dataset_name",
        "item=dataset_name+index text=origin_query answer=prediction score=score",
    ),
    Export(
        "RouterArena",
        "global_index llm_selected",
        "item=global_index agent=llm_selected answer=generated_answer sample=run_number"
        " label=evaluation_result.ground_truth score=evaluation_result.score"
        " cost=evaluation_result.inference_cost"
        " input_tokens=token_usage.input_tokens output_tokens=token_usage.output_tokens",
    ),
    Export(
        "MTurk",
        "HITId WorkerId",
        "item=HITId agent=WorkerId answer=Answer.* cost=Reward latency=WorkTimeInSeconds",
    ),
    Export(
        "Label Studio",
        "id data annotations",
        "item=id agent=annotations.completed_by.email|annotations.completed_by"
        " answer=annotations.result.value.choices|annotations.result.value.text"
        "|annotations.result.value.rating|annotations.result.value.number"
        " text=data.text latency=annotations.lead_time",
    ),
)


def as_export(sheet: Sheet, options: Options) -> tuple[Sheet, Options]:
    """Returns a known export and the options to read it by. The user's own choices hold."""
    export = next((export for export in EXPORTS if _fits(export, sheet)), None)
    if export is None:
        return sheet, options
    candidates = {
        role: [name for name in _expanded(names, sheet) if name not in options.columns.values()]
        for role, names in (pair.split("=") for pair in export.columns.split())
        if role not in options.columns
    }
    paths = [part for names in candidates.values() for name in names for part in name.split("+")]
    first = {role: names[0] for role, names in candidates.items() if names}
    expanded = with_paths(sheet, first | dict(options.columns), [*paths, *options.feature_columns])

    chosen = dict(options.columns)
    for role, names in candidates.items():
        names = [name for name in names if _has_values(expanded, name, role)]
        if role == "agent" and len(names) > 1:
            names.sort(key=lambda name: not _tells_apart(expanded, chosen.get("item", ""), name))
        if names:
            chosen[role] = names[0]
        elif role == "cost":
            chosen[role] = ""
    used = {
        part for name in (*chosen.values(), *options.feature_columns) for part in name.split("+")
    }
    expanded = expanded.select({*sheet.names, *used})
    if chosen != options.columns:
        line = ",".join(f"{role}={name}" for role, name in chosen.items())
        expanded = expanded.with_notes(f"Read as an export of {export.tool}: {line}.")
    return _with_failed_calls(expanded, chosen.get("agent", "")), replace(options, columns=chosen)


def _fits(export: Export, sheet: Sheet) -> bool:
    if not all(sign in sheet for sign in export.signs.split()):
        return False
    above = sheet.path.absolute().parent.parent.name if sheet.path else ""
    return not export.within or above in export.within


def _expanded(names: str, sheet: Sheet) -> list[str]:
    if not names.endswith("*"):
        return names.split("|")
    matches = [name for name in sheet.names if name.startswith(names[:-1])]
    return matches if len(matches) == 1 else []


def _has_values(sheet: Sheet, name: str, role: str) -> bool:
    """Returns whether a column is there and filled. A cost of 0 throughout stands for unknown."""
    if not all(part in sheet and len(encode(sheet.cells[part]).texts) for part in name.split("+")):
        return False
    return role != "cost" or bool((sheet.numbers(name) > 0).any())


def _tells_apart(sheet: Sheet, item: str, agent: str) -> bool:
    """Returns whether every row has an agent by this name, and no agent has an item twice."""
    parts = [part for part in dict.fromkeys([*agent.split("+"), *item.split("+")]) if part in sheet]
    codes = np.array([sheet.coded(part).codes for part in parts])
    return bool((codes != BLANK).all()) and np.unique(codes, axis=1).shape[1] == len(sheet)


def _with_failed_calls(sheet: Sheet, agent: str) -> Sheet:
    """Fills in the agent of failed calls, which name none, if the file has one model."""
    if agent not in sheet or len(names := sheet.coded(agent).texts) != 1:
        return sheet
    return sheet.with_column(agent, pa.repeat(names[0], len(sheet)))

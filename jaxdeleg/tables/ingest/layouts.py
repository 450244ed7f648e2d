"""Long, wide and item tables, brought to one row per answer with columns named by role."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxdeleg.errors import InputError
from jaxdeleg.limits import AGENTS, ROWS, check_limit
from jaxdeleg.messages import counted, listed, storable
from jaxdeleg.tables.codes import as_text, is_blank
from jaxdeleg.tables.ingest.columns import (
    ITEM_ROLES,
    MEASURES,
    Roles,
    find_roles,
    key,
    known_names,
    require,
)
from jaxdeleg.tables.ingest.options import Options
from jaxdeleg.tables.ingest.sheet import Sheet, stack

_REMARKS = "choices comment comments difficulty note notes options remark remarks source split"
_NOT_AGENTS = known_names({}).union(_REMARKS.split())
_AGENT_COLUMN = re.compile(
    r"(.+?)[\s_.|:/-]+(answer|prediction|score|(?:total_)?cost|confidence|latency"
    r"|input_tokens|output_tokens)",
    re.IGNORECASE,
)


def answer_rows(
    sheet: Sheet, options: Options, *, agent: str | None = None, has_items: bool = False
) -> Sheet:
    """Returns the answers in a long or a wide table.

    Args:
        sheet: The table as it was read.
        options: The user's choices.
        agent: Who gave the answers, if the table is long and does not say.
        has_items: Whether a table of items comes with it, where chosen columns may be instead.
    """
    names = sheet.cells.column_names
    chosen = _present(options, sheet, ITEM_ROLES[1:]) if has_items else options.columns
    roles = find_roles(names, chosen, sheet.name)
    roles |= _features(names, roles, options)
    if "item" not in roles and "agent" not in roles and _is_unnamed(names[0]):
        roles["item"] = (names[0],)
    require(roles, "item", names, sheet.name)
    is_long = "agent" in roles or "answer" in roles or "score" in roles
    rows = _long(sheet, roles, options, agent) if is_long else _wide(sheet, roles, options)
    if options.blank == "unasked":
        given = ~np.isnan(rows.numbers("score"))
        if "answer" in rows:
            given |= ~is_blank(as_text(rows.cells["answer"]))
        rows = rows.where(given)
    return rows


def item_rows(sheet: Sheet, options: Options) -> Sheet:
    """Returns the label, group and text in a table with a row for each item."""
    names = sheet.cells.column_names
    roles = find_roles(names, _present(options, sheet, ITEM_ROLES), sheet.name, ITEM_ROLES)
    roles |= _features(names, roles, options)
    require(roles, "item", names, sheet.name)
    return _with_unused(_by_role(sheet, roles), sheet, roles)


def _features(names: list[str], roles: Roles, options: Options) -> Roles:
    """Returns a role for each of the user's feature columns that this sheet has."""
    wanted = {key(each): each for each in options.features}
    for role, columns in roles.items():
        if role not in ("group", "text", "item") and key(columns[0]) in wanted:
            raise InputError(
                f"--features: {listed(columns)} is the {role}, which is not known before asking"
            )
    return {f"feature {wanted[key(name)]}": (name,) for name in names if key(name) in wanted}


def _present(options: Options, sheet: Sheet, optional: tuple[str, ...]) -> dict[str, str]:
    """Returns the chosen columns, less those of the optional roles that this sheet lacks."""
    keys = {"", *map(key, sheet.cells.column_names)}
    return {
        role: name
        for role, name in options.columns.items()
        if role not in optional or all(key(part) in keys for part in name.split("+"))
    }


def _long(sheet: Sheet, roles: Roles, options: Options, agent: str | None) -> Sheet:
    names = sheet.cells.column_names
    if agent is None:
        require(roles, "agent", names, sheet.name, " (or, in a wide table, label=NAME)")
    if "score" not in roles:
        require(roles, "answer", names, sheet.name)
    if "answer" in roles and "label" not in roles and "answer" not in options.columns:
        # Beside a `response` and without a label, an `answer` is as often the right answer.
        others = [name for name in names if name not in roles["answer"]]
        if rival := find_roles(others, {}, sheet.name, ["answer"]).get("answer"):
            raise InputError(
                f"{sheet.name}: the columns {listed(roles['answer'] + rival)} could each be the "
                "answer; choose with --columns answer=NAME,label=NAME"
            )
    rows = _with_unused(_by_role(sheet, roles), sheet, roles)
    return rows if "agent" in roles else _of_agent(rows, str(agent))


def _wide(sheet: Sheet, roles: Roles, options: Options) -> Sheet:
    used = {name for columns in roles.values() for name in columns}
    names = [
        name for name in sheet.cells.column_names if name not in used and not _is_unnamed(name)
    ]
    names = [name for name in names if key(name) not in _NOT_AGENTS]
    main = "answer" if options.cells == "answers" else "score"
    parts = {name: _AGENT_COLUMN.fullmatch(name) for name in names}
    agents: dict[str, Roles] = {}
    for name, part in parts.items():
        agent, role = name, main
        if part:
            agent, role = part[1], next(iter(find_roles([part[2]], {}, sheet.name)))
        if role in agents.setdefault(agent, {}):
            raise InputError(f"{sheet.name}: two columns give the {role} of {listed([agent])}")
        agents[agent][role] = (name,)
    answering = {agent: own for agent, own in agents.items() if own.keys() & {"answer", "score"}}
    if not answering:
        require(roles, "agent", sheet.cells.column_names, sheet.name)
    check_limit(AGENTS, len(answering), sheet.name)
    check_limit(ROWS, len(answering) * len(sheet), sheet.name)
    each = [_of_agent(_by_role(sheet, roles | own), agent) for agent, own in answering.items()]
    rows = stack(each, sheet.name)
    note = f"Read as a wide table of {counted(len(answering), 'agent')}, a column each."
    rows = replace(rows, notes=(*rows.notes, note))
    read = {f"{agent} {role}": own[role] for agent, own in answering.items() for role in own}
    return _with_unused(rows, sheet, roles | read)


def _by_role(sheet: Sheet, roles: Roles) -> Sheet:
    numbers = sheet.all_numbers([roles[role][0] for role in MEASURES if role in roles])
    cells = {}
    for role, columns in roles.items():
        if role in MEASURES:
            cells[role] = numbers[columns[0]]
        elif len(columns) == 1:
            cells[role] = sheet.cells[columns[0]]
        else:
            parts = [pc.utf8_trim_whitespace(as_text(sheet.cells[name])) for name in columns]
            cells[role] = pc.binary_join_element_wise(*parts, pa.scalar("/", pa.large_string()))
    return replace(sheet, cells=pa.table(cells))


def _of_agent(rows: Sheet, agent: str) -> Sheet:
    name = pa.scalar(storable(agent), pa.dictionary(pa.int8(), pa.string()))
    return replace(rows, cells=rows.cells.append_column("agent", pa.repeat(name, len(rows))))


def _with_unused(rows: Sheet, sheet: Sheet, roles: Roles) -> Sheet:
    used = {name for columns in roles.values() for name in columns}
    unused = [
        name for name in sheet.cells.column_names if name not in used and not _is_unnamed(name)
    ]
    notes = [f"Columns that were not used: {listed(unused)}."] if unused else []
    return replace(rows, notes=(*rows.notes, *notes))


def _is_unnamed(name: str) -> bool:
    return not name or name.startswith("Unnamed: ")

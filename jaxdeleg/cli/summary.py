"""What `jaxdeleg run` prints when it is done."""

import textwrap
from typing import TYPE_CHECKING

from jaxdeleg.cli.terminal import console, plain, say, show_table

if TYPE_CHECKING:
    from jaxdeleg.sweeps import Savings, SweepResult

_MAX_GROUPS = 5
_WIDEST = 100


def show_summary(result: "SweepResult", savings: "Savings") -> None:
    """Prints the policies, the notes and, last, where the eye ends up, the verdict."""
    from jaxdeleg.report import text_tables

    summary = result.summary()
    paragraph(f"{result.table.name}: {text_tables.sizes(result)}")
    say()
    grids = text_tables.policies(summary)
    rows: list[list[str]] = []
    for weight, grid in grids:
        rows += [[]] * bool(rows)
        rows += [
            [name, "" if index else f"{weight:g}", *figures]
            for index, (name, *figures) in enumerate(grid.rows)
        ]
    show_table(["Policy", "Weight", *grid.headers[1:]], rows)
    say()
    paragraph(
        "Means on test items, ± a 95% interval. Weight: what a call to the dearest agent is worth "
        f"in accuracy. Gain: the paired difference in utility from {summary.versus.iloc[0]}."
    )
    for note in text_tables.notes(result, savings, summary):
        paragraph(f"- {note}", indent="  ")
    say()
    show_table(*text_tables.comparison(savings))
    if savings.groups is not None:
        say()
        show_table(*text_tables.groups(savings.groups[:_MAX_GROUPS]))
        if len(savings.groups) > _MAX_GROUPS:
            say(f"These are the worst {_MAX_GROUPS} of the {len(savings.groups):,} in groups.csv.")
    say()
    paragraph(savings.sentence)
    paragraph(text_tables.saved(savings))


def paragraph(text: str, indent: str = "") -> None:
    """Prints text wrapped to the terminal, without breaking names or paths."""
    width = min(console().width, _WIDEST)
    for line in textwrap.wrap(
        plain(text), width, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    ):
        say(line)

"""A sweep's summary as a table for a paper."""

import re
from itertools import product
from typing import Literal

import pandas as pd

from jaxdeleg.errors import InputError
from jaxdeleg.formatting import amount
from jaxdeleg.messages import quoted

LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # After a line break, these would be its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
SUMMARY_COLUMNS = (
    *("policy", "versus", "cost_weight"),
    *map("".join, product(("accuracy", "cost", "utility", "gain"), ("", "_low", "_high"))),
)


def paper_table(summary: pd.DataFrame, format: Literal["latex", "markdown"] = "latex") -> str:
    """Returns a row for each cost weight and policy, with 95% intervals in brackets.

    Args:
        summary: From `SweepResult.summary` or `load_results(folder, "summary")`, or some rows.
        format: "latex" is a `tabular` that needs the booktabs package.
    """
    if not isinstance(format, str) or format not in ("latex", "markdown"):
        raise InputError(f"the format must be 'latex' or 'markdown', not {quoted(format)}")
    if not {*SUMMARY_COLUMNS} <= {*getattr(summary, "columns", ())} or summary.empty:
        raise InputError(
            "paper_table takes rows of result.summary() or load_results(DIR, 'summary')"
        )
    latex = format == "latex"
    # A score is at most 1 and no cost is negative, but a saved summary may reach further.
    summary = summary.assign(utility_high=summary.utility_high.clip(upper=1))

    def text(value: object) -> str:
        line = "".join(letter if letter.isprintable() else " " for letter in str(value))
        if latex:
            return line.translate(str.maketrans(LATEX))
        return re.sub(r"[\\`*_\[\]<>|$&~]", r"\\\g<0>", line)

    def figure(row: pd.Series, name: str, style: str | None, scale: int = 1) -> str:
        values = (scale * row[name + end] for end in ("", "_low", "_high"))
        cell = "{} [{}, {}]".format(
            *(f"{value:{style}}" if style else amount(value) for value in values)
        )
        return re.sub(r"(?<!e)-", "$-$", cell) if latex else cell

    def cells(row: pd.Series) -> list[str]:
        return [
            text(row.policy),
            f"{row.cost_weight:g}",
            figure(row, "accuracy", ".1f", 100),
            figure(row, "cost", None),
            figure(row, "utility", "z.3f"),
            "" if row.policy == row.versus else figure(row, "gain", "+z.3f"),
        ]

    gain = f"Gain over {summary.versus.iloc[0]}"
    headers = [*map(text, ["Policy", "Cost weight", "Accuracy (%)", "Cost", "Utility", gain])]
    blocks = [
        [cells(row) for _, row in rows.iterrows()]
        for _, rows in summary.groupby("cost_weight", sort=False)
    ]
    if not latex:
        rows = [headers, [":--", *["--:"] * 5], *(row for block in blocks for row in block)]
        return "".join(f"| {' | '.join(row)} |\n" for row in rows)
    body = "\\midrule\n".join(
        "".join(" & ".join(row) + " \\\\\n" for row in block) for block in ([headers], *blocks)
    )
    return f"\\begin{{tabular}}{{lrrrrr}}\n\\toprule\n{body}\\bottomrule\n\\end{{tabular}}\n"

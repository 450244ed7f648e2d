"""Keeps text in a CSV file from running as a formula when a spreadsheet opens it."""

import pandas as pd

FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"
"""How a spreadsheet's formula starts. Apostrophes count, so that adding one can be undone."""
_NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"


def without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Puts an apostrophe before each text that a spreadsheet would run. Numbers stay as such."""
    return frame.replace(rf"^(?!{_NUMBER}\Z)({FORMULA})", r"'\1", regex=True)

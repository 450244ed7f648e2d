"""The user's options for reading a table, validated."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed, quoted
from jaxdeleg.tables.answers.forms import check_extract
from jaxdeleg.tables.features import GROUP, TEXT
from jaxdeleg.tables.ingest.columns import SYNONYMS


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keyword arguments of `load`, which documents them."""

    columns: Mapping[str, str] = field(default_factory=dict)
    cells: str = "answers"
    blank: str = "empty"
    filter: str | None = None
    metric: str | None = None
    score_range: tuple[float, float] | None = None
    extract: str = "auto"
    verbatim: bool = False
    ignore_costs: bool = False
    features: tuple[str, ...] = ()
    encoder: str | None = None

    @property
    def feature_columns(self) -> list[str]:
        """The features that are the user's own columns."""
        return [name for name in self.features if name not in (GROUP, TEXT)]

    def __post_init__(self) -> None:
        texts = self.columns.values() if isinstance(self.columns, Mapping) else [None]
        if not all(isinstance(text, str) for text in texts):
            raise InputError(f"columns must give a name for each role, not {quoted(self.columns)}")
        for option, name in (("--filter", self.filter), ("--metric", self.metric)):
            if not isinstance(name, str | None):
                raise InputError(f"{option}: {quoted(name)} is not a name")
        check_extract(self.extract)
        if self.score_range is not None:
            object.__setattr__(self, "score_range", _range(self.score_range))
        choices = [
            ("--cells", self.cells, ("answers", "scores")),
            ("--blank", self.blank, ("empty", "unasked")),
            *(("--columns", role, tuple(SYNONYMS)) for role in self.columns),
        ]
        for option, value, allowed in choices:
            if not isinstance(value, str) or value not in allowed:
                raise InputError(f"{option}: {quoted(value)} is not one of {listed(allowed, 20)}")


def _range(given: Any) -> tuple[float, float]:
    """Returns the worst and the best score, from a pair or from a text such as `1,10` or `1-10`."""
    ends = (
        re.split(r",|:|\.\.|to|(?<=\d) ?-", given, maxsplit=1) if isinstance(given, str) else given
    )
    try:
        worst, best = map(float, ends)
    except (TypeError, ValueError, OverflowError):
        worst = best = math.nan
    if not math.isfinite(best - worst) or worst == best:
        raise InputError(
            f"--score-range: {quoted(given)} is not the worst and the best score, as in 1,10"
        )
    return worst, best

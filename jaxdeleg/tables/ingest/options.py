"""The choices that a user can make about reading."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed, quoted
from jaxdeleg.tables.ingest.columns import SYNONYMS


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `load` that readers need; see there."""

    columns: Mapping[str, str] = field(default_factory=dict)
    cells: str = "answers"
    blank: str = "empty"
    filter: str | None = None
    metric: str | None = None
    features: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        texts = self.columns.values() if isinstance(self.columns, Mapping) else [None]
        if not all(isinstance(each, str) for each in texts):
            raise InputError(f"columns must give a name for each role, not {quoted(self.columns)}")
        for option, name in (("--filter", self.filter), ("--metric", self.metric)):
            if not isinstance(name, str | None):
                raise InputError(f"{option}: {quoted(name)} is not a name")
        choices = [
            ("--cells", self.cells, ("answers", "scores")),
            ("--blank", self.blank, ("empty", "unasked")),
            *(("--columns", role, tuple(SYNONYMS)) for role in self.columns),
        ]
        for option, value, allowed in choices:
            if not isinstance(value, str) or value not in allowed:
                raise InputError(f"{option}: {quoted(value)} is not one of {listed(allowed, 20)}")

"""Item features: what a policy may know before it asks anyone. They never depend on labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed, quoted
from jaxdeleg.tables.embeddings import embed

GROUP, TEXT, ARRAY = "group", "text", "array"
MAX_CATEGORIES = 1000
MAX_WIDTH = 4096
MAX_VALUES = 500_000_000


@dataclass(frozen=True)
class Feature:
    """One named input.

    Attributes:
        categories: For a one-hot feature, its values; any other value gives all zeros. Empty
            for numbers and text.
        encoder: For the text, a sentence encoder's name or folder. None: hashed words.
    """

    name: str
    categories: tuple[str, ...] = ()
    encoder: str | None = None

    @classmethod
    def of(cls, name: str, values: np.ndarray, encoder: str | None = None) -> Self:
        """Returns the feature that suits a column of the table."""
        if name == TEXT:
            return cls(name, encoder=encoder)
        if name != GROUP and values.dtype.kind in "biuf":
            return cls(name)
        categories = sorted(set(_names(values)))
        if len(categories) > MAX_CATEGORIES:
            raise InputError(
                f"the feature {quoted(name)} is not all numbers and has {len(categories):,} "
                f"different values; the limit is {MAX_CATEGORIES:,}"
            )
        return cls(name, tuple(categories))

    def __call__(self, values: Sequence[Any] | np.ndarray) -> Float[np.ndarray, "item width"]:
        if self.name == TEXT:
            return embed([str(text or "") for text in values], self.encoder)
        if self.categories:
            return (np.array(_names(values))[:, None] == self.categories).astype(np.float32)
        try:
            numbers = np.asarray(values, np.float32).reshape(len(values), -1)
        except (TypeError, ValueError):
            raise InputError(f"the feature {quoted(self.name)} must be numbers") from None
        if not np.isfinite(numbers).all():
            raise InputError(f"the feature {quoted(self.name)} has a blank or infinite value")
        return numbers


def feature_names(given: str | Sequence[str]) -> list[str]:
    """Returns the names in a list or in a text with commas, each once."""
    names = given.split(",") if isinstance(given, str) else given
    names = list(names) if isinstance(names, Iterable) else [names]
    if not all(isinstance(name, str) for name in names):
        raise InputError("features must be names; give an array to the table's with_features")
    names = [name.strip() for name in names if name.strip()]
    own = (name.lower() if name.lower() in (GROUP, TEXT) else name for name in names)
    return list(dict.fromkeys(own))


def vectors(
    features: Sequence[Feature], values: Mapping[str, Any]
) -> Float[np.ndarray, "item feature"]:
    """Returns the features of items, given a column of values under each feature's name."""
    if missing := [feature.name for feature in features if feature.name not in values]:
        raise InputError(f"the features {listed(missing)} are needed, and were not given")
    width = sum(feature(values[feature.name][:1]).shape[1] for feature in features)
    count = len(values[features[0].name])
    if width > MAX_WIDTH or width * count > MAX_VALUES:
        raise InputError(
            f"{width:,} features for each of {count:,} items are too many; the limits are "
            f"{MAX_WIDTH:,} an item and {MAX_VALUES:,} in all"
        )
    return np.hstack([feature(values[feature.name]) for feature in features])


def _names(values: Sequence[Any] | np.ndarray) -> list[str]:
    return ["" if _is_missing(value) else str(value).strip() for value in values]


def _is_missing(value: Any) -> bool:
    """Like `pandas.isna`, which is not used because a live policy loads without pandas."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA is neither equal nor unequal to itself.
        return True

"""Checks of values that are not traced. Each raises an `InputError` that names the argument."""

from numbers import Integral
from typing import Any

import numpy as np

from jaxdeleg.errors import InputError

MAX_ROUNDS = 1_000_000


def check_range(
    name: str, values: Any, least: float = -np.inf, most: float = np.inf, *, strict: bool = False
) -> None:
    """Requires finite numbers from `least` to `most`; if `strict`, above `least`."""
    numbers = np.asarray(values)
    if numbers.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not {values!r:.60}.")
    fits = np.isfinite(numbers) & (numbers <= most)
    fits &= numbers > least if strict else numbers >= least
    if not fits.all():
        bounds = [f"{'above' if strict else 'at least'} {least:g}"] * bool(least > -np.inf)
        bounds += [f"at most {most:g}"] * bool(most < np.inf)
        wanted = " and ".join(bounds) or "finite"
        raise InputError(f"{name} must be {wanted}, not {numbers[~fits].flat[0]:g}.")


def check_chances(name: str, values: Any, axis: int | tuple[int, ...] = -1) -> None:
    """Requires probabilities that add up to 1 along an axis."""
    check_range(name, values, 0, 1 + 1e-4)
    totals = np.asarray(values).sum(axis)
    if (wrong := np.abs(totals - 1) > 1e-4).any():
        raise InputError(f"{name} must add up to 1, not {np.asarray(totals)[wrong].flat[0]:g}.")


def check_count(name: str, value: Any, least: int = 1, most: int = MAX_ROUNDS) -> None:
    """Requires a whole number from `least` to `most`."""
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")

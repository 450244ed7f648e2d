"""Checks of settings, without JAX. Each raises an `InputError` that names the argument."""

import math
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


def check_scalars(**values: Any) -> None:
    """Requires that none of the named values, which may be traced, is an array."""
    for name, value in values.items():
        if isinstance(value, list | tuple) or np.ndim(value):
            raise InputError(f"{name} must be one number, not an array.")


def check_number(
    name: str, value: Any, least: float = -np.inf, most: float = np.inf, *, strict: bool = False
) -> None:
    """Requires one number, in a range as for `check_range`."""
    check_scalars(**{name: value})
    check_range(name, value, least, most, strict=strict)


def check_numbers(least: float, most: float = np.inf, /, **values: Any) -> None:
    """Requires that each named value is one number from `least` to `most`."""
    for name, value in values.items():
        check_number(name, value, least, most)


def check_chances(name: str, values: Any, axis: int | tuple[int, ...] = -1) -> None:
    """Requires probabilities that add up to 1 along an axis."""
    check_range(name, values, 0, 1 + 1e-4)
    totals = np.asarray(values).sum(axis)
    if (wrong := np.abs(totals - 1) > 1e-4).any():
        raise InputError(f"{name} must add up to 1, not {np.asarray(totals)[wrong].flat[0]:g}.")


def check_transitions(transitions: Any) -> None:
    """Requires rows of probabilities that sum to at most 1. The rest ends the episode."""
    check_range("transitions", transitions, 0)
    check_range("the sum of a row of transitions", transitions.sum(-1).round(4), most=1)


def check_count(name: str, value: Any, least: int = 1, most: int = MAX_ROUNDS) -> None:
    """Requires a whole number from `least` to `most`."""
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def check_choice(name: str, value: str, *choices: str) -> None:
    """Raises `InputError` unless the value is one of the choices."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def check_shape(name: str, array: Any, **axes: int | None) -> tuple[int, ...]:
    """Returns the array's shape, if it has these axes. `None` allows any length but 0."""
    if not hasattr(array, "shape"):
        raise InputError(f"{name} must be an array or nested lists, not a {type(array).__name__}.")
    fits = array.ndim == len(axes) and all(
        found > 0 if wanted is None else found == wanted
        for found, wanted in zip(array.shape, axes.values(), strict=True)
    )
    if not fits:
        wanted = ", ".join(key if size is None else f"{key}={size}" for key, size in axes.items())
        hint = " Use jax.vmap for a batch." if array.ndim > len(axes) else ""
        raise InputError(f"{name} must have shape [{wanted}], not {list(array.shape)}.{hint}")
    return array.shape


def check_array(
    name: str, array: Any, least: float = -np.inf, most: float = np.inf, **axes: int | None
) -> tuple[int, ...]:
    """Returns the array's shape, if it passes both `check_range` and `check_shape`."""
    check_range(name, array, least, most)
    return check_shape(name, array, **axes)


def check_size(what: str, size: int, unit: str, limit: int, alternative: str) -> None:
    """Raises `InputError` if a job is over its limit. Call it before building anything."""
    if size > limit:
        count = f"{size:,}" if size < 10**15 else f"about 10^{round(math.log10(size))}"
        raise InputError(f"{what} needs {count} {unit}; the limit is {limit:,}. {alternative}")

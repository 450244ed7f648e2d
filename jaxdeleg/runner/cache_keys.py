"""Everything that a compiled program depends on, found without tracing it."""

import hashlib
import json
import os
import platform
import re
import sys
import time
import zlib
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from jaxdeleg.numerics import xla
from jaxdeleg.version import imported_at

PACKAGE = Path(__file__).parents[1]
LIBRARIES = ("jax", "jaxlib", "flax", "optax", "chex", "numpy", "scipy")
_HARMLESS_SETTING = re.compile("_cache_|logging|_log_|_dump_")
_COMPILER_VARIABLE = re.compile("XLA_FLAGS|FLAX_|LIBTPU_INIT_ARGS|NVIDIA_TF32")


def key_of(program: Any, devices: tuple[Any, ...]) -> str | None:
    """Returns the cache's key for a program that is described in JSON.

    There is none once the package's files have been edited, as the code that runs is then unknown.
    """
    if _edited_since_import():
        return None
    variables = sorted(filter(_COMPILER_VARIABLE.match, os.environ))
    parts = {
        "program": program,
        "source": _source_hash(),
        "software": _software(),
        "processor": _processor(),
        "devices": [(device.id, device.device_kind) for device in devices],
        "driver": devices[0].client.platform_version,
        "tuning": xla.TUNED and xla.QUICK_COMPILE,
        "variables": {name: os.environ[name] for name in variables},
        "jax": jax_settings(),
    }
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def jax_settings() -> str:
    """Returns those of JAX's settings in this thread that could change a program."""
    settings = sorted(jax.config.values.items())
    return repr([pair for pair in settings if not _HARMLESS_SETTING.search(pair[0])])


def module_states() -> dict[str, int]:
    """Returns a checksum of the numbers and function names in each loaded module of jaxdeleg.

    It shows if one was replaced at run time, which the source does not. It cannot be part of a key,
    since tracing loads modules that a run from the cache does not.
    """
    return {
        name: zlib.crc32(repr(list(_definitions(name, vars(module)))).encode())
        for name, module in sys.modules.copy().items()
        if name.startswith("jaxdeleg.") and not hasattr(module, "__path__")
    }


def _definitions(module: str, members: Mapping[str, Any], top: bool = True) -> Iterator[Any]:
    for name, value in list(members.items()):
        if top and isinstance(value, type) and value.__module__ == module:
            yield from _definitions(module, vars(value), top=False)
        elif callable(value):
            yield name, getattr(value, "__qualname__", None)
        elif name.isupper():
            numbers = value if isinstance(value, tuple) else [value]
            yield name, [number for number in numbers if isinstance(number, int | float)]


def _edited_since_import() -> bool:
    try:
        statuses = [path.stat() for path in _sources()]
    except OSError:
        return True
    times = (moment for status in statuses for moment in (status.st_mtime, status.st_ctime))
    now = time.time()
    return not statuses or any(imported_at <= moment <= now for moment in times)


@cache
def _sources() -> list[Path]:
    return sorted(PACKAGE.rglob("*.py"))


@cache
def _source_hash() -> str:
    digest = hashlib.sha256()
    for path in _sources():
        digest.update(b"%s\0%s\0" % (bytes(path.relative_to(PACKAGE)), path.read_bytes()))
    return digest.hexdigest()


@cache
def _software() -> list[str]:
    return [sys.version, *platform.libc_ver(), *map(version, LIBRARIES)]


@cache
def _processor() -> list[str]:
    """Returns the CPU's model and instruction sets, or where they are unknown the host's name."""
    try:
        first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        first_core = ""
    found = re.findall(r"^(?:model|flags|Features|CPU part).*", first_core, re.MULTILINE)
    return [platform.machine(), *(found or [platform.node()])]

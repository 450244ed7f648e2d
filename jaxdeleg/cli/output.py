"""The folder that `jaxdeleg run` writes. It holds `unfinished` until the results are in place."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from jaxdeleg.errors import InputError
from jaxdeleg.storage.paths import as_path, claim_folder

DEFAULT_OUT = "jaxdeleg-out"
UNFINISHED = "unfinished"


@contextmanager
def output_folder(out: Path | None, resume: bool) -> Iterator[Path]:
    """Claims a folder before the work starts, and gives up a new one if nothing is saved."""
    if out is None:
        if resume:
            raise InputError("--resume needs --out, the folder of the run")
        names = (Path(DEFAULT_OUT if each == 1 else f"{DEFAULT_OUT}-{each}") for each in count(1))
        out = next(each for each in names if not each.exists())
    out = as_path(out, "--out")
    started = (out / UNFINISHED).is_dir()
    if started and not resume:
        raise InputError(f"{out}: holds an unfinished run; add --resume, or choose another --out")
    made = [each for each in (out, *out.parents) if not each.exists()]
    if not started:
        nothing_to_resume = ", and it holds no unfinished run" if resume else ""
        claim_folder(out, f"{nothing_to_resume}; choose another --out")
    try:
        yield out
    finally:
        if not started and not any((out / UNFINISHED).glob("*.safetensors")):
            shutil.rmtree(out / UNFINISHED, ignore_errors=True)
        with suppress(OSError):  # Only an empty folder can be removed.
            for each in made:
                each.rmdir()


def publish(folder: Path, write: Callable[[Path], list[str]]) -> list[str]:
    """Lets `write` fill a draft, so that a run cut short there can resume, and moves it in."""
    draft = folder / UNFINISHED / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    names = write(draft)
    if taken := [name for name in names if (folder / name).exists()]:
        raise InputError(f"{folder}: {', '.join(taken)} would be overwritten; move it and --resume")
    for name in names:
        (draft / name).rename(folder / name)
    shutil.rmtree(folder / UNFINISHED)
    return names

"""The folder that `jaxdeleg run` writes. It holds `unfinished` until the results are in place."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from jaxdeleg.errors import InputError
from jaxdeleg.storage.paths import as_path, claim_folder, explained, writing

DEFAULT_OUT = "jaxdeleg-out"
UNFINISHED = "unfinished"


@contextmanager
def output_folder(out: Path | None, resume: bool) -> Iterator[Path]:
    """Claims a folder before the work starts, and gives up a new one if nothing is saved.

    If a write fails after part of the work was saved, the error says how to go on.
    """
    if out is None:
        if resume:
            raise InputError("--resume needs --out, the folder of the run")
        names = (Path(DEFAULT_OUT if n == 1 else f"{DEFAULT_OUT}-{n}") for n in count(1))
        out = next(name for name in names if not name.exists())
    out = as_path(out, "--out")
    started = (out / UNFINISHED).is_dir()
    if started and not resume:
        raise InputError(f"{out}: holds an unfinished run; add --resume, or choose another --out")
    made = [path for path in (out, *out.parents) if not path.exists()]
    if not started:
        nothing_to_resume = ", and it holds no unfinished run" if resume else ""
        claim_folder(out, f"{nothing_to_resume}; choose another --out")

    def can_resume() -> bool:
        return started or any((out / UNFINISHED).glob("*.safetensors"))

    try:
        yield out
    except (OSError, InputError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if isinstance(cause, OSError) and can_resume():
            hint = f"once that is fixed, go on with --resume --out {out}"
            raise InputError(f"{explained(cause)}; {hint}") from cause
        raise
    finally:
        if not can_resume():
            shutil.rmtree(out / UNFINISHED, ignore_errors=True)
        with suppress(OSError):  # Only an empty folder can be removed.
            for path in made:
                path.rmdir()


def publish(folder: Path, write: Callable[[Path], list[str]]) -> list[str]:
    """Lets `write` fill a draft, so that a run cut short there can resume, and moves it in."""
    draft = folder / UNFINISHED / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    with writing(draft):
        names = write(draft)
    if taken := [name for name in names if (folder / name).exists()]:
        raise InputError(f"{folder}: {', '.join(taken)} would be overwritten; move it and --resume")
    for name in names:
        (draft / name).rename(folder / name)
    shutil.rmtree(folder / UNFINISHED)
    return names

import errno
import io
import os
from pathlib import Path

import pytest

import jaxdeleg as jd
from jaxdeleg.storage.paths import write_file

NO_SPACE = os.strerror(errno.ENOSPC)


class FullFile(io.FileIO):
    def write(self, data):
        super().write(data[:1])
        raise OSError(errno.ENOSPC, NO_SPACE)


def fill_disk_at(patch, pattern):
    """Makes writing the files of a pattern fail as on a full disk, whose error names no path."""
    real = Path.open

    def open(path, mode="r", *more, **named):
        full = mode in ("wb", "xb") and path.match(pattern)
        return FullFile(path, mode) if full else real(path, mode, *more, **named)

    patch.setattr(Path, "open", open)


@pytest.mark.parametrize(
    "pattern, named",
    [
        ("report.html", "out/unfinished/draft/report.html"),
        ("0-*.partial", None),
    ],
)
def test_a_full_disk_names_the_path_and_whether_to_resume(run, answers, tmp_path, pattern, named):
    with pytest.MonkeyPatch.context() as patch:
        fill_disk_at(patch, pattern)
        line = run(tmp_path, answers, "--out", "out").refusal
    if named is None:  # Nothing was saved, so there is nothing to resume.
        assert line.startswith("jaxdeleg: out/unfinished") and line.endswith(f": {NO_SPACE}\n")
        assert not (tmp_path / "out").exists()
        return
    hint = "once that is fixed, go on with --resume --out out"
    assert line == f"jaxdeleg: {Path(named)}: {NO_SPACE}; {hint}\n"
    assert run(tmp_path, answers, "--out", "out", "--resume").status == 0
    assert len(jd.load_results(tmp_path / "out")) == 4


def test_a_failed_write_leaves_no_part_of_its_file_and_overwrites_none(tmp_path, monkeypatch):
    write_file(tmp_path / "kept", "é")
    with pytest.raises(FileExistsError):
        write_file(tmp_path / "kept", "other")
    fill_disk_at(monkeypatch, "new")
    with pytest.raises(OSError, match="new"):
        write_file(tmp_path / "new", "text")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [
        ("kept", b"\xc3\xa9")
    ]

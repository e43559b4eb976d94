"""Replacing a file so that a kill, a full disk or a power cut leaves the old one or the new one."""

import contextlib
import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_SUFFIX = ".partial"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write to, which becomes `path` if the block ends without an error."""
    path = Path(os.path.realpath(path))
    prefix = f".{path.name[:48]}."
    _clear_abandoned(path.parent, prefix)
    # A folder, so that any temporary file of the writer's own is cleared with it.
    folder = Path(tempfile.mkdtemp(_SUFFIX, prefix, path.parent))
    try:
        with _locked(folder):
            draft = folder / "draft"
            draft.touch()
            mode = (path if path.exists() else draft).stat().st_mode
            yield draft
            _sync(draft)
            draft.chmod(mode)
            draft.replace(path)
            _sync(path.parent)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _clear_abandoned(parent: Path, prefix: str) -> None:
    """A writer locks its folder before it fills it, so one that is filled and free has lost it."""
    for folder in parent.glob(f"{glob.escape(prefix)}*{_SUFFIX}"):
        with contextlib.suppress(OSError):
            if any(folder.iterdir()):
                with _locked(folder) as ours:
                    if ours:
                        shutil.rmtree(folder)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Whether a lock could be taken. It lasts until the block or the process ends."""
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    with _opened(folder) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = True
        except OSError:
            held = False
        yield held


def _sync(path: Path) -> None:
    if sys.platform != "win32" or path.is_file():
        with _opened(path) as descriptor:
            os.fsync(descriptor)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        yield descriptor
    finally:
        os.close(descriptor)

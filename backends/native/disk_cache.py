"""Compiled kernels on disk.

An entry appears by one rename, so no process sees half of one. It starts with a digest of its name
and contents, so a damaged one is a miss. A cache that cannot be used is no cache, and no error.
"""

from __future__ import annotations

import hashlib
import os
import stat
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 256 << 20
_ABANDONED_SECONDS = 3600
_SUFFIX = ".kernels"


def folder() -> Path | None:
    """The cache's folder, or None. Only this user may write to it, since its files are run."""
    try:
        base = Path(os.environ.get("TAPE_CACHE_DIR") or _users_cache() / "tape")
        base.mkdir(0o700, parents=True, exist_ok=True)
        path = base if _is_private(base.stat()) else base / f"user-{os.getuid()}"
        path.mkdir(0o700, exist_ok=True)
        return path.absolute() if _is_private(path.stat()) and os.access(path, os.W_OK) else None
    except (OSError, RuntimeError):
        return None


def _users_cache() -> Path:
    usual = "Library/Caches" if sys.platform == "darwin" else ".cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / usual)


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _digest(key: str, binary: bytes) -> bytes:
    return hashlib.sha256(key.encode() + binary).digest()


def read(key: str) -> bytes | None:
    if (home := folder()) is None:
        return None
    with suppress(OSError), open(home / (key + _SUFFIX), "rb") as file:
        digest, binary = file.read(32), file.read()
        if _is_private(os.fstat(file.fileno())) and digest == _digest(key, binary):
            os.utime(file.fileno())  # the least recently used go first
            return binary
    return None


def write(key: str, binary: bytes) -> None:
    if (home := folder()) is None:
        return
    with suppress(OSError):
        descriptor, draft = tempfile.mkstemp(".draft", "tape-", home)
        with open(descriptor, "wb") as file:
            file.write(_digest(key, binary) + binary)
        os.replace(draft, home / (key + _SUFFIX))
    with suppress(OSError):
        _trim(home)


def _trim(home: Path) -> None:
    """Delete the oldest entries that exceed the size limit. Other programs' files are left."""
    entries = []
    for item in os.scandir(home):
        with suppress(OSError):  # another process may be trimming too
            status = item.stat()
            if item.name.endswith(_SUFFIX):
                entries.append((status.st_mtime, status.st_size, item.path))
            elif item.name.startswith("tape-") and item.name.endswith((".draft", ".so")):
                if time.time() - status.st_mtime > _ABANDONED_SECONDS:
                    os.unlink(item.path)
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MOST_BYTES:
            with suppress(OSError):
                os.unlink(path)

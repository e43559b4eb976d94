"""An export on disk: some files, and a manifest. docs/export.md describes the format."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tape.errors import TapeError

MANIFEST = "manifest.json"
FORMAT, VERSION = "tape function", 1

Manifest = dict[str, Any]


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def _checksum(manifest: Manifest) -> str:
    """Of all its other entries, however the text is laid out."""
    entries = {key: value for key, value in manifest.items() if key != "checksum"}
    return _digest(json.dumps(entries, sort_keys=True).encode())


def _parsed(folder: Path) -> Manifest | None:
    """A manifest of any version, if the folder has one."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, IsADirectoryError, ValueError, RecursionError):
        return None
    is_ours = type(manifest) is dict and manifest.get("format") == FORMAT
    return manifest if is_ours and type(manifest.get("version")) is int else None


def check_replaceable(folder: Path) -> None:
    """Raise unless nothing but an export would be lost."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise TapeError(f"Cannot export to {folder}, which is a file. Name a new folder.")
    if folder.samefile(Path.cwd()):
        raise TapeError(f"Cannot export to {folder}, the working directory. Name a new folder.")
    listed = (_parsed(folder) or {}).get("files")
    ours = {MANIFEST, *listed} if type(listed) is dict else set()
    if others := sorted(p.name for p in folder.iterdir() if p.name not in ours or p.is_dir()):
        raise TapeError(
            f"Cannot export to {folder}, because it holds files that are no part of an export "
            f"({', '.join(others[:3])}{', ...' * (len(others) > 3)}). Move them, or name a new "
            "folder."
        )


def write(folder: Path, entries: Manifest, files: Mapping[str, bytes]) -> None:
    """The files are written beside the folder, and then take its place."""
    manifest = {"format": FORMAT, "version": VERSION, **entries, "byte_order": sys.byteorder}
    manifest["files"] = {name: _digest(contents) for name, contents in files.items()}
    manifest["checksum"] = _checksum(manifest)
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(".partial", f".{folder.name[:48]}.", folder.parent))
    new, old = scratch / "new", scratch / "old"
    try:
        new.mkdir()
        for name, contents in {
            **files,
            MANIFEST: f"{json.dumps(manifest, indent=1)}\n".encode(),
        }.items():
            with open(new / name, "wb") as file:
                file.write(contents)
                file.flush()
                os.fsync(file.fileno())
        check_replaceable(folder)
        if folder.exists():
            shutil.copymode(folder, new)
            folder.rename(old)
        new.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        shutil.rmtree(scratch, ignore_errors=True)


def read(folder: Path) -> tuple[Manifest, dict[str, bytes]]:
    """The manifest and the files, all as they were written."""

    def damaged(what: str) -> TapeError:
        return TapeError(
            f"The export in {folder} is damaged: {what}. Copy it again, or export it again."
        )

    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}, and so no export to load.")
    if not (folder / MANIFEST).exists():
        raise TapeError(f"{folder} is no export, or a damaged one: it has no {MANIFEST}.")
    if (manifest := _parsed(folder)) is None:
        raise damaged(f"{MANIFEST} is not the manifest of one")
    if manifest["version"] > VERSION:
        raise TapeError(
            f"The export in {folder} is of version {manifest['version']}, which needs a newer "
            f"tape. This one reads up to version {VERSION}."
        )
    if manifest.get("checksum") != _checksum(manifest):
        raise damaged(f"{MANIFEST} has been changed")
    if manifest["byte_order"] != sys.byteorder:
        raise TapeError(f"The export in {folder} is for {manifest['byte_order']}-endian machines.")
    files = {}
    for name, digest in manifest["files"].items():
        if Path(name).name != name or not (folder / name).is_file():
            raise damaged(f"{name} is missing")
        files[name] = (folder / name).read_bytes()
        if _digest(files[name]) != digest:
            raise damaged(f"{name} has been changed")
    return manifest, files

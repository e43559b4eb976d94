"""One tensor at a time, from any safetensors file."""

from __future__ import annotations

import difflib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from tape._extras import require
from tape.backends import Array, DType, Shape
from tape.checkpoint import _format
from tape.errors import TapeError

_LARGEST_HEADER = 100_000_000  # safetensors' own limit


class MissingNameError(TapeError, KeyError):
    """Also a KeyError, as a mapping's must be."""

    __str__ = TapeError.__str__


class NoFileError(TapeError, FileNotFoundError):
    """Also what `open` raises, which a program that resumes if it can may be catching."""


class Reader(Mapping[str, Array]):
    """A mapping of a file's tensors, by name. Only `reader[name]` reads one, as a NumPy array.

    It keeps to the file that it opened, even if a save replaces that.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        library = require("safetensors", "checkpoint")
        self._path = os.fspath(path)
        if not os.path.exists(self._path):
            raise NoFileError(f"There is no checkpoint at {self._path}.")
        if os.path.isdir(self._path):
            raise self._unreadable("it is a folder")
        self._errors = library.SafetensorError, OSError
        try:
            self._file = library.safe_open(self._path, "np")
        except self._errors as error:
            raise self._unreadable(_where_cut(Path(self._path)) or str(error)) from error
        self._names = dict.fromkeys(self._file.keys())
        text = (self._file.metadata() or {}).get(_format.KEY)
        try:
            self._manifest = None if text is None else _format.Manifest.loads(text)
        except (ValueError, RecursionError) as error:
            raise self._unreadable(str(error)) from error

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def shape(self, name: str) -> Shape:
        """The shape of a tensor, without reading it."""
        shape = tuple(self._entry(name).get_shape())
        return shape[:-1] if self._is_paired(name) else shape

    def dtype(self, name: str) -> DType:
        """The dtype of a tensor, without reading it."""
        code = self._entry(name).get_dtype()
        if (dtype := _format.dtype_of(code)) is None:
            raise self._unreadable(f"the tensor {name!r} is {code}, which NumPy does not have")
        return np.dtype(np.complex128) if self._is_paired(name) else dtype

    def __getitem__(self, name: str) -> Array:
        dtype, shape = self.dtype(name), self.shape(name)
        try:
            array = self._file.get_tensor(name)
        except self._errors as error:
            raise self._unreadable(f"the tensor {name!r} gave the error: {error}") from error
        if self._manifest and self._manifest.checksums.get(name) != _format.checksum(array):
            raise self._unreadable(f"the tensor {name!r} has changed since it was saved")
        return array.reshape(-1).view(dtype).reshape(shape) if self._is_paired(name) else array

    def close(self) -> None:
        """Let go of the file, as the end of a `with` block does."""
        if self._file is not None:
            self._file.__exit__(None, None, None)
        self._file = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _entry(self, name: str) -> Any:
        if self._file is None:
            raise TapeError(f"The reader of {self._path} is closed. Use it inside its block.")
        if name not in self._names:
            raise self._missing("tensor", name, self._names)
        return self._file.get_slice(name)

    def _is_paired(self, name: str) -> bool:
        return self._manifest is not None and name in self._manifest.paired

    def _missing(self, what: str, name: str, names: Iterable[str]) -> TapeError:
        closest = difflib.get_close_matches(str(name), list(names), 3, 0)
        hint = f"The closest are {', '.join(map(repr, closest))}." if closest else "It has none."
        return MissingNameError(f"{self._path} has no {what} named {name!r}. {hint}")

    def _unreadable(self, reason: str) -> TapeError:
        return TapeError(f"Cannot read the checkpoint {self._path}: {reason}.")


def _where_cut(path: Path) -> str | None:
    """The library says only that a file is incomplete. Its header, if whole, says from where."""
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            room = path.stat().st_size - 8 - length
            if room < 0 or length > _LARGEST_HEADER:
                return "it is cut short before its first tensor, or is no safetensors file"
            header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        ends = [(entry["data_offsets"][1], name) for name, entry in header.items()]
        return f"it is cut short in the tensor {min(e for e in ends if e[0] > room)[1]!r}"
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None

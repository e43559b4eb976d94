"""Whole nests, to a file and back."""

import copy
import os
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np

from tape._extras import require
from tape.backends import Array
from tape.checkpoint import _format
from tape.checkpoint._atomic import replacing
from tape.checkpoint._reader import Reader
from tape.core import recording
from tape.core.checks.interrupts import run_to_completion
from tape.core.containers import nest as nests
from tape.core.tensor import Tensor, peek
from tape.errors import TapeError, describe
from tape.ops.arrays import is_scalar

_ARRAYS = Tensor, np.ndarray, np.generic


def save(path: str | os.PathLike[str], nest: Any) -> None:
    """Write a nest of Variables, arrays, numbers, strings and NumPy generators to `path`.

    The file is replaced in one step, after its contents are on the disk. If anything fails or the
    process is killed, the previous file is left whole. The next save clears what a killed one left.
    The new file loads even if another thread changes the arrays meanwhile.
    """
    library, writer = (require(name, "checkpoint") for name in ("safetensors", "safetensors.numpy"))
    _run_eagerly()
    failure = f"Cannot save the checkpoint {os.fspath(path)}"
    manifest, arrays = _contents(nest, failure)

    def write(draft: Path) -> None:
        manifest.checksums = {name: _format.checksum(array) for name, array in arrays.items()}
        writer.save_file(arrays, draft, {_format.KEY: manifest.dumps()})

    try:
        with replacing(Path(path)) as draft:
            write(draft)
            if not _is_intact(draft):
                # An array changed after its checksum was taken. Copies cost memory, but stay still.
                arrays = {name: array.copy() for name, array in arrays.items()}
                write(draft)
    except (OSError, library.SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error  # without the name of the draft
        raise TapeError(f"{failure}: {reason}") from error


def _contents(nest: Any, failure: str) -> tuple[_format.Manifest, dict[str, Array]]:
    """The manifest without its checksums, and the arrays, which may be the nest's own memory."""
    nest = nests.map_leaves(lambda leaf: leaf, nest)  # another thread may edit the containers
    named, arrays = _named(nest, failure), {}
    manifest = _format.Manifest(nest=_format.outline(nests.rebuild(nest, named)))
    for name, leaf in named.items():
        if isinstance(leaf, _ARRAYS) and not isinstance(leaf, str):
            array = np.asarray(peek(leaf) if isinstance(leaf, Tensor) else leaf, order="C")
            array = array.astype(array.dtype.newbyteorder("="), copy=False)
            if array.dtype == np.complex128:
                manifest.paired.append(name)
                array = array[..., None].view(np.float64)
            if array.dtype.name not in _format.CODES or isinstance(leaf, np.ma.MaskedArray):
                raise TapeError(
                    f"{failure}: safetensors cannot hold {name!r}, a {type(leaf).__name__} of "
                    f"{array.dtype}. Convert it to a plain array of a standard numeric dtype."
                )
            arrays[name] = array
        elif isinstance(leaf, np.random.Generator):
            manifest.values[name] = leaf.bit_generator.state
        elif isinstance(leaf, int | float | str):
            manifest.values[name] = leaf
        else:
            raise TapeError(
                f"{failure}: {name!r} is a {type(leaf).__name__}, and only arrays, real numbers, "
                "strings and generators can be saved. For an optimiser, pass its `state`."
            )
    return manifest, arrays


def _is_intact(path: Path) -> bool:
    """Whether each tensor in a file matches its checksum."""
    try:
        with Reader(path) as reader:
            for name in reader:
                reader[name]
    except TapeError:
        return False
    return True


def load(path: str | os.PathLike[str]) -> Any:
    """The nest that was saved, with NumPy arrays for its tensors.

    Named tuples and dataclasses come back as dicts, and a generator as its state. Another
    library's file gives one dict, by name.
    """
    _run_eagerly()
    with Reader(path) as reader:
        if (manifest := reader._manifest) is None:
            return dict(reader)
        try:
            names = _format.from_outline(manifest.nest)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise reader._unreadable("its metadata is damaged") from error
        values = manifest.values
        return nests.map_leaves(lambda name: (values if name in values else reader)[name], names)


def restore(path: str | os.PathLike[str], nest: Any) -> None:
    """Set each Variable, array and generator in a nest to what the file holds under its name.

    The file may hold more. All is read and checked first, so after an error nothing has changed.
    Python numbers cannot be set in place, so keep a count such as the epoch in a Variable.
    """
    _run_eagerly()
    named = _named(nest, f"Cannot restore from {os.fspath(path)}")
    with Reader(path) as reader:
        values = [
            (_state_for if isinstance(leaf, np.random.Generator) else _array_for)(
                reader, name, leaf
            )
            for name, leaf in named.items()
        ]
    pending = deque(zip(named.values(), values, strict=True))
    values.clear()  # so that each is freed once it has been assigned

    def assign() -> None:
        while pending:
            leaf, value = pending[0]
            if isinstance(leaf, np.random.Generator):
                leaf.bit_generator.state = value
            else:
                leaf[...] = value
            pending.popleft()

    run_to_completion(assign)


def _run_eagerly() -> None:
    if trace := recording.frame().trace:
        trace.give_up("it reads or writes a checkpoint")


def _named(nest: Any, failure: str) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, leaf in nests.named_leaves(nest):
        if name in named or name == "__metadata__":
            raise TapeError(f"{failure}: the name {name!r} is taken twice. Rename one of its keys.")
        named[name] = leaf
    return named


def _array_for(reader: Reader, name: str, leaf: Any) -> Array:
    failure = f"Cannot restore {name!r} from {reader._path}"
    if not isinstance(leaf, _ARRAYS) or is_scalar(leaf) or not leaf.flags.writeable:
        raise TapeError(
            f"{failure}: the {type(leaf).__name__} in the nest cannot be changed in place. Keep it "
            "in a Variable, or read it with load. For an optimiser, pass its `state`."
        )
    if reader._manifest and name in reader._manifest.values:
        raise TapeError(
            f"{failure}: it was saved as a plain value, not as an array. Read it with load."
        )
    shape, dtype = reader.shape(name), reader.dtype(name)
    if (shape, dtype) != (leaf.shape, leaf.dtype.newbyteorder("=")):
        raise TapeError(
            f"{failure}: the file has {dtype}, shape {shape}, but the nest has {describe(leaf)}. "
            "To convert it, read it with Reader and assign it."
        )
    return reader[name]


def _state_for(reader: Reader, name: str, rng: np.random.Generator) -> Any:
    states = reader._manifest.values if reader._manifest else {}
    if name not in states:
        raise reader._missing("generator", name, states)
    try:
        copy.deepcopy(rng.bit_generator).state = states[name]
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise TapeError(f"Cannot restore {name!r} from {reader._path}: {error}.") from error
    return states[name]

"""What we add to a safetensors file: one entry of metadata, which is JSON.

    version    1
    checksums  by name, the CRC-32 of each tensor's dtype, shape and bytes
    paired     the names of complex128 tensors, which are stored as pairs of float64
    values     the numbers, strings and generators' states in the nest, by name
    nest       its outline: null, a leaf's name, or [kind, children]
    checksum   the CRC-32 of the JSON of all the above

A file without the entry is another library's.
"""

import json
import zlib
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from typing import Any, Self

import numpy as np

from tape._extras import require
from tape.backends import Array, DType

KEY, VERSION = "tape", 1

CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}
_NAMES = {code: name for name, code in CODES.items()}


def dtype_of(code: str) -> DType | None:
    if code == "BF16":
        require("ml_dtypes", "bfloat16")  # which teaches NumPy the name
    return np.dtype(_NAMES[code]) if code in _NAMES else None


def checksum(array: Array) -> int:
    header = zlib.crc32(f"{array.dtype.name}{list(array.shape)}".encode())
    return zlib.crc32(array.reshape(-1).view(np.uint8), header)


def _text_checksum(entries: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(entries).encode())


@dataclass
class Manifest:
    version: int = VERSION
    checksums: dict[str, int] = field(default_factory=dict)
    paired: list[str] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    nest: Any = None

    def dumps(self) -> str:
        entries = json.loads(json.dumps(asdict(self), default=lambda array: array.tolist()))
        return json.dumps({**entries, "checksum": _text_checksum(entries)})

    @classmethod
    def loads(cls, text: str) -> Self:
        """Raises ValueError, with words for the user, unless `text` is one of our version."""
        entries = json.loads(text)
        version = entries.get("version") if isinstance(entries, dict) else None
        if type(version) is int and version > VERSION:
            raise ValueError(f"its format is version {version}, which needs a newer tape")
        types = {name: type(value) for name, value in asdict(cls()).items() if name != "nest"}
        if (
            version != VERSION
            or entries.pop("checksum", None) != _text_checksum(entries)
            or entries.keys() != {*types, "nest"}
            or not all(type(entries[name]) is kind for name, kind in types.items())
        ):
            raise ValueError("its metadata is damaged")
        return cls(**entries)


def outline(names: Any) -> Any:
    """A nest of names as JSON. Named tuples and dataclasses become dicts, as no class is stored."""
    if names is None or isinstance(names, str):
        return names
    if is_dataclass(names):
        names = {part.name: getattr(names, part.name) for part in fields(names)}
    elif hasattr(names, "_asdict"):
        names = names._asdict()
    if isinstance(names, dict):
        plain = (k.item() if isinstance(k, np.number | np.bool_) else k for k in names)
        keys = [k if k is None or isinstance(k, str | int | float) else str(k) for k in plain]
        return ["dict", list(zip(keys, map(outline, names.values()), strict=True))]
    return ["list" if isinstance(names, list) else "tuple", list(map(outline, names))]


def from_outline(node: Any) -> Any:
    if node is None or isinstance(node, str):
        return node
    kind, children = node
    if kind == "dict":
        return {key: from_outline(child) for key, child in children}
    return {"list": list, "tuple": tuple}[kind](map(from_outline, children))

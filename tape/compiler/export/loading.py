"""`tape.load_function`: an export, compiled for this machine and called through its entry point."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from tape.backends import HOST, Array
from tape.backends.native import blas, pool, toolchain
from tape.compiler.codegen.c.sources import libm_declarations
from tape.compiler.codegen.expressions import headers
from tape.compiler.export import signature
from tape.compiler.export.folder import Manifest, read
from tape.compiler.export.interface import DATA_FILE, public_type
from tape.compiler.export.signature import Node
from tape.errors import TapeError, describe

_RUN = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)
_WORK_TOO_SMALL = 1


def load(folder: Any) -> LoadedFunction:
    if not isinstance(folder, str | os.PathLike):
        raise TapeError(f"tape.load_function takes a folder, but got {describe(folder)}.")
    return LoadedFunction(*read(Path(folder)))


class LoadedFunction:
    """What `tape.load_function` returns."""

    def __init__(self, manifest: Manifest, files: Mapping[str, bytes]) -> None:
        self._manifest, self._files = manifest, files
        self.__name__: str = manifest["name"]
        self.signature: str = manifest["signature"]
        self._arguments = {entry["name"]: entry["value"] for entry in manifest["arguments"]}
        self._positional = [x["name"] for x in manifest["arguments"] if x["is_positional"]]
        self._results = list(signature.leaves(manifest["result"]))
        self._data = np.frombuffer(files[DATA_FILE], np.uint8).copy()  # which aligns it
        self._idle: list[Array] = []
        try:
            (self._library,) = toolchain.load([(self._source(), False)])
            if b"cblas_" in files[f"{self.__name__}_support.h"]:
                self._library.link_blas(pool.blas_routines())
        except toolchain.NoCompilerError as error:
            raise TapeError(f"Loading an export needs a C compiler, but {error}.") from None
        self._run = _RUN(self._library.address("run"))

    def __repr__(self) -> str:
        return f"<exported {self.signature}>"

    def __reduce__(self) -> Any:
        return LoadedFunction, (self._manifest, self._files)

    def _source(self) -> str:
        """The export's files as one, with all the speed that this process can lend it."""
        header, support, code = (
            re.sub(r'^#include ".*', "", self._files[self.__name__ + end].decode(), flags=re.M)
            for end in (".h", "_support.h", ".c")
        )
        inputs = [leaf for node in self._arguments.values() for leaf in signature.leaves(node)]
        arguments = [
            f"*({public_type(np.dtype(node['dtype']))} *)" * _is_by_value(node) + f"at[{k}]"
            for k, node in enumerate(inputs)
        ]
        arguments += [f"at[{len(inputs) + k}]" for k in range(len(self._results) + 2)]
        settings = f"#define BLAS_INTEGER {found.integer}" if (found := blas.find()) else ""
        call = f"#define CALL {self.__name__}_call({', '.join(arguments)}, work_size)"
        host = headers("export/c/host.h")
        libm = libm_declarations(set(re.findall(r"\w+", code)))
        return "\n".join([settings, call, header, host, support, *libm, code])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = self._bound(args, kwargs)
        leaves = [
            leaf
            for name, node in self._arguments.items()
            for leaf in signature.checked(node, given[name], name)
        ]
        written = [k for k, (node, _, _) in enumerate(leaves) if node.get("is_written")]
        if written:
            _check_writable(leaves)
        inputs = [np.require(x, node["dtype"], ["C", "A", "E"]) for node, x, _ in leaves]
        for k in written:
            inputs[k] = inputs[k].copy()
        results = [np.empty(node["shape"], node["dtype"]) for node in self._results]
        self._execute([*inputs, *results, self._data])
        for k in written:
            leaves[k][1][...] = inputs[k]
        return signature.built(self._manifest["result"], iter(results))

    def _bound(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(zip(self._positional, args, strict=False)) | dict(kwargs)
        if len(given) != len(args) + len(kwargs) or given.keys() != self._arguments.keys():
            raise TapeError(
                f"The function was exported as {self.signature}, but got {len(args)} arguments by "
                f"position{f' and {list(kwargs)} by name' * bool(kwargs)}."
            )
        return given

    def _execute(self, arrays: Sequence[Array]) -> None:
        try:
            work = self._idle.pop()
        except IndexError:
            work = np.empty(self._manifest["work_size"], np.uint8)
        table = np.array([*map(HOST.address, arrays), 0], np.uintp)
        while True:
            table[-1] = HOST.address(work)
            if (code := self._run(HOST.address(table), work.size)) != _WORK_TOO_SMALL:
                break
            work = np.empty(2 * work.size, np.uint8)
        self._idle.append(work)
        if code:
            raise TapeError(f"{self.__name__} cannot go on at {self._manifest['errors'][code]}.")


def _is_by_value(node: Node) -> bool:
    return not node["shape"] and not node.get("is_written")


def _check_writable(leaves: Sequence[tuple[Node, Any, str]]) -> None:
    for node, x, path in leaves:
        if node.get("is_written") and not (hasattr(x, "flags") and x.flags.writeable):
            raise TapeError(f"The function writes to {path}, so that must be a writeable array.")
    for (a, x, path), (b, y, other) in combinations(leaves, 2):
        if (a.get("is_written") or b.get("is_written")) and np.shares_memory(x, y):
            raise TapeError(
                f"The function writes to {path} or {other}, which share memory. Pass a copy."
            )

"""The random programs under AddressSanitizer. `test_random_programs.py` shows how to start it.

To the sanitiser an arena is one block. So here no two values share a place in it, and the bytes
between them are poisoned.
"""

import ctypes
import sys
from unittest import mock

from tape.backends import HOST
from tape.compiler.passes import arena
from tape.compiler.runtime.host import program
from tests.compiler import programs

GAP = 128
_process = ctypes.CDLL(None)
poison, unpoison = (_process[f"__asan_{verb}_memory_region"] for verb in ("poison", "unpoison"))
poison.argtypes = unpoison.argtypes = ctypes.c_void_p, ctypes.c_size_t
gaps_by_size = {}


def apart(uses):
    offsets, gaps, size = {}, [], 0
    for thing, nbytes in {k: v for things in uses for k, v in things.items()}.items():
        offsets[thing], end = size, size + nbytes
        size = -(-end // 64) * 64 + GAP
        gaps.append((end, size - end))
    size += 64 * len(gaps_by_size)
    while size in gaps_by_size:  # so that an arena's size says whose it is
        size += 64
    gaps_by_size[size] = gaps
    return offsets, size


def run(self, inputs, call=program.Program.__call__):
    self._idle[:] = [workspace := program.Workspace(self._size)]
    start = HOST.address(workspace.arena)
    for offset, length in gaps_by_size[self._size]:
        poison(start + offset, length)
    try:
        return call(self, inputs)
    finally:
        unpoison(start, self._size)


if __name__ == "__main__":
    with (
        mock.patch.object(arena, "place", apart),
        mock.patch.object(program.Program, "__call__", run),
    ):
        sys.exit(programs.main(*map(int, sys.argv[1:])) > 0)

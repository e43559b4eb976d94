"""The stand-in's raw kernels, streams and CUDA graphs.

A module is compiled twice: by NVRTC, to show that a card would take it, and by the C++ compiler
over threads.h, so that the same source runs here on NumPy's memory.
"""

import ctypes
import functools
import re
import subprocess
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

from cupy._core import core
from cupy.cuda import nvrtc

counts = SimpleNamespace(kernels=0, graphs=0)
"""The launches that Python has made."""

_SHIM = Path(__file__).with_name("threads.h")
_CARD = threading.Lock()


def cubin(source, *options):
    """With the options that CuPy adds."""
    program = nvrtc.createProgram(source, "kernels.cu", (), ())
    options = (*options, "-arch=sm_90", "-ftz=true", "-default-device")
    try:
        nvrtc.compileProgram(program, core.assemble_cupy_compiler_options(options))
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(program)) from None
    return nvrtc.getCUBIN(program)


@functools.cache
def _library(code, options):
    cubin(code, *options)
    return on_host(code, "-nostdinc++", "-include", _SHIM)


def on_host(code, *options):
    with tempfile.TemporaryDirectory() as folder:
        flags = "-xc++ -std=c++17 -w -shared -fPIC -ffp-contract=off".split()
        command = ["c++", *flags, *options, "-", "-o", f"{folder}/kernels.so"]
        subprocess.run(command, input=code, text=True, check=True)
        return ctypes.CDLL(f"{folder}/kernels.so")


class RawModule:
    def __init__(self, code, options):
        self._code, self._library = code, _library(code, options)

    def get_function(self, name):
        body = re.search(rf"\b{name}\b(.*?)(?=\nKERNEL|$)", self._code, re.S)[1]
        return functools.partial(self._call, self._library[name], "__syncthreads" in body)

    def _call(self, kernel, has_barriers, grid, block, args):
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31 and 0 < threads <= 1024 and 8 * len(args) <= 4096
        assert all(type(x) is int and -(2**63) <= x < 2**63 for x in args)  # passed as long long
        words = (ctypes.c_longlong * len(args))(*args)

        def run():
            with _CARD:
                if len(args) != 2:
                    assert blocks == threads == 1
                    kernel(*map(ctypes.c_longlong, args))
                elif self._library.simulate(kernel, blocks, threads, words, has_barriers):
                    raise AssertionError("not all threads of a block reached a barrier")

        if (captured := current_stream().captured) is not None:
            captured.append(run)
        else:
            counts.kernels += 1
            run()


class Graph:
    """Like CUDA's, it holds its kernels' arguments as they were, and keeps no array alive."""

    def __init__(self, runs):
        self._runs = runs

    def launch(self):
        refuse_in_capture("a graph's launch")
        counts.graphs += 1
        for run in self._runs:
            run()


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self.captured = id(self), None

    def __enter__(self):
        _THREAD.blocks = [*_THREAD.blocks, self]
        return self.use()

    def __exit__(self, *error):
        """Back to the stream of the block outside, whatever `use` had chosen."""
        _THREAD.blocks = _THREAD.blocks[:-1]
        _THREAD.blocks[-1].use()

    def use(self):
        _THREAD.current = self
        return self

    def synchronize(self):
        refuse_in_capture("a wait")

    def begin_capture(self):
        assert self.ptr, "the default stream cannot be captured"
        self.captured = []

    def end_capture(self):
        runs, self.captured = self.captured, None
        return Graph(runs)


class _Streams(threading.local):
    current = Stream()
    blocks = (current,)


_THREAD = _Streams()


def current_stream():
    return _THREAD.current


def refuse_in_capture(what):
    if current_stream().captured is not None:
        raise RuntimeError(f"{what} cannot be captured")

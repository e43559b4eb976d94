"""What the installed CuPy can check with no card: our names, and whether our kernels build."""

import ast
import functools
import inspect
import re
from pathlib import Path

import cupy
import ml_dtypes
import numpy as np
import pytest
from cupy._core import _carray, _kernel, _reduction, _scalar, core

from tape.backends import cuda
from tape.backends.cuda import corrections, sources
from tape.compiler.codegen import cuda as codegen
from tape.compiler.runtime import cuda as runtime
from tests.devices import launches, stand_in
from tests.versions import require

DTYPES = [*map(np.dtype, "?bBhHiIlLefdFD"), np.dtype(ml_dtypes.bfloat16)]
FOLDERS = [Path(package.__file__).parent for package in (cuda, codegen, runtime)]
CODE = "".join(path.read_text() for folder in FOLDERS for path in folder.glob("*.py"))


def test_every_name_is_cupys():
    names = set(re.findall(r"\b(?:cp|_cupy\(\))\.([\w.]+\w)", CODE))
    assert len(names) > 20
    for name in names:
        functools.reduce(getattr, name.split("."), cupy)


def test_the_stand_in_has_nothing_that_cupy_lacks():
    for ours, theirs in [
        (stand_in.cp, cupy),
        (stand_in.cp.fft, cupy.fft),
        (stand_in.cp.linalg, cupy.linalg),
        (stand_in.cp.cuda.runtime, cupy.cuda.runtime),
        (stand_in.ndarray, cupy.ndarray),
        (stand_in.cp.cuda, cupy.cuda),
        (launches.RawModule, cupy.RawModule),
        (launches.Stream, cupy.cuda.Stream),
        (launches.Graph, cupy.cuda.Graph),
    ]:
        assert [n for n in vars(ours) if n[0] != "_" and not hasattr(theirs, n)] == []


def test_signatures_that_cannot_be_bound_on_each_call():
    path = Path(cupy.__file__).parent.parent / "cupyx/scipy/linalg/_solve_triangular.py"
    (function,) = [n for n in ast.parse(path.read_text()).body if isinstance(n, ast.FunctionDef)]
    ours = list(inspect.signature(stand_in.solve_triangular).parameters)
    assert [a.arg for a in function.args.args][: len(ours)] == ours
    assert "check_finite=False" in ast.unparse(function.args)  # or it would wait for the card
    assert "(shape, dtype=float, memptr=None, strides=None," in cupy.ndarray.__doc__


def source_of(kernel, dtype):
    """What CuPy would generate for vectors. These are private names, so the test extra pins it."""
    if isinstance(kernel, cupy.ReductionKernel):
        return source_of_reduction(kernel, dtype)
    given = [dtype if p.dtype is None else np.dtype(p.dtype) for p in kernel.in_params]
    inputs, outputs, types = kernel._decide_params_type(tuple(given), ())
    arrays = [
        _kernel._ArgInfo(1, cupy.ndarray, np.dtype(t), 1, True, True) for t in inputs + outputs
    ]
    indexer = _kernel._ArgInfo(2, _carray.Indexer, None, 1, True, True)
    return _kernel._get_elementwise_kernel_code(
        (*arrays, indexer), types, kernel.params, kernel.operation, f"{kernel.name}_{dtype}", ""
    )


def source_of_reduction(kernel, dtype):
    arrays = [
        _kernel._ArgInfo(1, cupy.ndarray, np.dtype(p.dtype or dtype), 1, True, True)
        for p in kernel.in_params + kernel.out_params
    ]
    indexer = _kernel._ArgInfo(2, _carray.Indexer, None, 1, True, True)
    stride = _kernel._ArgInfo(3, _scalar.CScalar, np.dtype("i"), 0, True, True)
    return _reduction._ReductionKernel_get_cached_function_code(
        *(kernel.nin, kernel.nout, kernel._params, (*arrays, indexer, indexer, stride)),
        *(_kernel._TypeMap((("T", dtype), ("IndexT", np.dtype("i")))), f"{kernel.name}_{dtype}"),
        *(512, kernel.reduce_type, kernel.identity, kernel.map_expr, kernel.reduce_expr),
        *(kernel.post_map_expr, kernel.preamble, ()),
    )


def compiled(source):
    headers = "".join(f"#include <{header}>\n" for header in core._cupy_header_list)
    return launches.cubin(headers + source)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_kernel_compiles(dtype):
    if dtype == ml_dtypes.bfloat16:
        require("numpy", "2.1.2", "CuPy has no bfloat16")
    kernels = list(vars(sources.build(cupy)).values())
    if dtype.char in "fdFD":
        built = corrections.build(cupy)
        kernels += [built[n] for n, c in corrections.CORRECTIONS.items() if c.kind == dtype.kind]
    else:  # halves are widened for a convolution, and bools stay on the host
        kernels = kernels if dtype.kind in "iu" else kernels[:-1]
    texts = [source_of(kernel, dtype) for kernel in kernels]
    includes = {line for text in texts for line in re.findall(r"^\s*#include.*\n", text, re.M)}
    bodies = [
        f"namespace n{k} {{ {re.sub(r'#include.*', '', text)} }}" for k, text in enumerate(texts)
    ]
    binary = compiled("".join([*includes, *bodies]))
    assert all(f"{kernel.name}_{dtype}".encode() in binary for kernel in kernels)


def test_a_faulty_kernel_does_not_compile():
    kernel = cupy.ElementwiseKernel("T x", "T z", "z = 1 - x", "faulty")
    with pytest.raises(AssertionError, match="no operator"):
        compiled(source_of(kernel, np.dtype(complex)))

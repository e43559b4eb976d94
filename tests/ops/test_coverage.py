"""NumPy's own lists of what can be overridden, against what we stand in for."""

import inspect

import numpy as np
import numpy.fft
import numpy.lib.stride_tricks
import pytest
from numpy.testing import overrides

import tape
import tape.numpy
from tape.ops.dispatch import FUNCTIONS, REFUSALS, name_of

MODULES = (np, np.linalg, np.fft, np.lib.stride_tricks, np.emath)


def is_public(function):
    """NumPy also lists private twins of the functions that take `like=`, and its string helpers."""
    return any(getattr(module, function.__name__, None) is function for module in MODULES)


def takes_numbers(function):
    """A Tensor holds numbers, so what works only on dates, strings or records is left out."""
    if isinstance(function, np.ufunc):
        codes = set(np.typecodes["AllInteger"] + np.typecodes["AllFloat"] + "?")
        return any(set(loop.partition("->")[0]) <= codes for loop in function.types)
    return not any(word in function.__name__ for word in ("busday", "datetime"))


LISTED = (
    overrides.get_overridable_numpy_array_functions() | overrides.get_overridable_numpy_ufuncs()
)
NUMERIC = sorted((f for f in LISTED if is_public(f) and takes_numbers(f)), key=name_of)

ABSENT = {
    "They hand out memory, to which a write would go unrecorded": """
        ctypes data __array_interface__ __array_struct__ __buffer__ __release_buffer__
    """,
    "They work on bytes and records, not on numbers": "byteswap getfield setfield",
    "They are for ndarray's subclasses, type hints and pickles": """
        __array_finalize__ __array_wrap__ __class_getitem__ __setstate__
    """,
    "They are left from NumPy 1, and only raise": "itemset newbyteorder ptp tostring",
}
"""ndarray's attributes that a Tensor lacks, by the reason."""


def test_numpys_lists_were_found():
    assert {np.take, np.exp, np.linalg.svd, np.fft.rfft, np.emath.sqrt} <= set(NUMERIC)


def test_every_numeric_function_is_implemented_or_refused():
    assert [name_of(f) for f in NUMERIC if (f in FUNCTIONS) == (f in REFUSALS)] == []


def mismatches(theirs, ours):
    """The parameters of `theirs` that `ours` does not take in the same way."""
    kinds = {p.kind for p in ours.values()}
    positional = [p for p in ours.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    for i, p in enumerate(theirs.values()):
        mine = ours.get(p.name)
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            # Ours may spell out what NumPy's only passes on.
            fits = p.kind in kinds or p.kind is p.VAR_KEYWORD or len(positional) > i
        else:
            by_name = mine.kind is not p.POSITIONAL_ONLY if mine else p.VAR_KEYWORD in kinds
            by_position = p.VAR_POSITIONAL in kinds
            if p.kind is not p.KEYWORD_ONLY and i < len(positional):
                mine = positional[i]
                by_position = p.kind is p.POSITIONAL_ONLY or mine.name == p.name
            fits = (
                (by_name or p.kind is p.POSITIONAL_ONLY)
                and (by_position or p.kind is p.KEYWORD_ONLY)
                and (mine is None or p.default is p.empty or mine.default is not p.empty)
            )
        if not fits:
            yield p.name


def test_every_function_takes_all_of_numpys_parameters():
    missing = {}
    for function in NUMERIC:
        if function in FUNCTIONS and not isinstance(function, np.ufunc):
            try:
                theirs = inspect.signature(function).parameters
            except ValueError:  # some of those that are written in C do not say
                continue
            ours = inspect.signature(FUNCTIONS[function]).parameters
            if names := list(mismatches(theirs, ours)):
                missing[name_of(function)] = names
    assert missing == {}


def test_a_refusal_raises_and_gives_its_reason():
    refused = REFUSALS.keys() - FUNCTIONS.keys()  # the others are refused only for some operands
    assert np.nditer in refused
    for function in refused:
        with pytest.raises(tape.NoGradientError) as error, tape.Tape() as t:
            x = t.watch(np.ones(2))
            if isinstance(function, np.ufunc):
                function(*[x] * function.nin)
            else:
                x.__array_function__(function, (tape.Tensor,), (x,), {})
        assert REFUSALS[function] in str(error.value)


def test_a_tensor_has_ndarrays_attributes():
    excused = {name for names in ABSENT.values() for name in names.split()}
    lacking = {name for name in dir(np.ndarray) if not hasattr(tape.Tensor, name)}
    private = {name for name in lacking if name[0] == "_" and name[1] != "_"}
    assert sorted(lacking - excused - private) == []


def test_every_method_takes_all_of_ndarrays_parameters():
    missing = {}
    for name, member in vars(np.ndarray).items():
        if name[0] != "_" and inspect.isroutine(member) and hasattr(tape.Tensor, name):
            try:
                theirs = inspect.signature(member).parameters
            except ValueError:
                continue
            ours = inspect.signature(getattr(tape.Tensor, name)).parameters
            if names := list(mismatches(theirs, ours)):
                missing[name] = names
    assert missing == {}


def test_numpys_mark_for_a_missing_keyword_is_understood():
    default = inspect.signature(np.sum).parameters["keepdims"].default
    assert np.sum(tape.tensor([1.0]), keepdims=default).shape == ()

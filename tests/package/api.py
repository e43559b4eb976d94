"""Lists the public names and signatures.

After adding to them: `python -m tests.package.api > tests/package/api.txt`. Annotations are left
out, and so is whatever a namespace takes unchanged from NumPy or SciPy.
"""

import importlib
import inspect
from types import FunctionType, ModuleType

import tape
from tape.backends.protocol import Backend, Plugin

LISTED = """
    tape tape.checkpoint tape.distributed tape.nn tape.optim tape.testing tape.testing.strategies
""".split()
MIRRORS = """
    numpy numpy.linalg numpy.polynomial numpy.random scipy scipy.fft scipy.integrate scipy.linalg
    scipy.optimize scipy.signal scipy.sparse scipy.sparse.linalg scipy.stats
""".split()
STANDARD = ["tape.array_api", "tape.array_api.fft", "tape.array_api.linalg"]
HOUSEKEEPING = set("__annotate_func__ __class__ __del__ __init__ __new__ __subclasshook__".split())


def is_ours(function):
    return function.__globals__["__name__"].partition(".")[0] == "tape"


def parameters(function, bound=False):
    """Nothing, for a function that passes its arguments on to one of NumPy's or SciPy's."""
    function = inspect.unwrap(function)
    if not isinstance(function, FunctionType) or not is_ours(function):
        return ""
    given = list(inspect.signature(function).parameters.values())[bound:]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in given]))


def members(name, cls):
    for member in sorted(set(dir(cls)) - HOUSEKEEPING):
        owner = next(base for base in cls.__mro__ if member in vars(base))
        value = vars(owner)[member]
        if not owner.__module__.startswith("tape"):
            continue
        if member.startswith("__") and member != "__call__":
            if callable(value) or isinstance(value, property):
                yield f"{name}.{member}"
        elif member[0] != "_" or member == "__call__":
            if isinstance(value, property):
                yield f"{name}.{member}" + ("  # can be set" if value.fset else "")
            else:
                is_bound = not isinstance(value, staticmethod)
                yield f"{name}.{member}{parameters(value, is_bound)}"


def describe(name, value):
    if not isinstance(value, type):
        return [name + parameters(value) if isinstance(value, FunctionType) else name]
    if not value.__module__.startswith("tape"):
        return [name]
    made_by = parameters(value.__init__, True) or parameters(value.__new__, True)
    bases = [base.__name__ for base in value.__mro__[1:] if base.__name__ in tape.__all__]
    lines = members(name, value)
    if bases:
        inherited = set(members(name, getattr(tape, bases[0])))
        lines = [line for line in lines if line not in inherited]
    return [f"class {name}{made_by}" + (f"  # a {bases[0]}" if bases else ""), *lines]


def own(module, original=None):
    """What `module` holds, but for modules and for what it takes from `original`."""
    theirs = vars(original) if original else {}
    for name, seen in sorted((theirs | vars(module)).items()):
        if name[0] != "_" and not isinstance(seen, ModuleType):
            value = getattr(module, name)  # which makes a mirror fill it in
            same = getattr(original, name, own)
            if value is not same and (value == same) is not True:
                yield name, value


def sections():
    for name in LISTED:
        module = importlib.import_module(name)
        yield name, [(key, getattr(module, key)) for key in sorted(module.__all__)]
    errors = own(tape.errors)
    yield "tape.errors", [(key, value) for key, value in errors if key.endswith("Error")]
    yield "what tape.function returns", [("Function", type(tape.function(abs)))]
    yield "tape.backends.protocol", [("Backend", Backend), ("Plugin", Plugin)]
    for name in MIRRORS:
        ours, theirs = map(importlib.import_module, [f"tape.{name}", name])
        yield ours.__name__, own(ours, theirs)
    for name in STANDARD:
        yield name, own(importlib.import_module(name))


def listing():
    lines = []
    for title, items in sections():
        if found := [line for name, value in items for line in describe(name, value)]:
            lines += [f"[{title}]", *found, ""]
    return "\n".join(lines)


if __name__ == "__main__":
    print(listing(), end="")

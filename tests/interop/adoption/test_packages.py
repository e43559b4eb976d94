"""`tape.adopt` on packages with source files, whatever way they have of reaching NumPy."""

import importlib
import inspect
import sys
import threading
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape


def slope(f, x=0.7):
    return (f(x + 1e-6) - f(x - 1e-6)) / 2e-6


SOURCES = {
    "import inside": """
        def f(x):
            from numpy import array
            import scipy.linalg
            return scipy.linalg.det(array([[x, 1], [2, x]]))
    """,
    "class, default and table": """
        class Backend:
            make = staticmethod(np.array)
        TABLE = {"join": (np.hstack,)}
        def f(x, pack=np.asarray):
            return (Backend().make([x, 1]) * pack([x, x]) * TABLE["join"][0]([2, x])).sum()
    """,
    "static method, and a type test of its result": """
        from scipy.spatial.transform import Rotation
        def f(x):
            turn = Rotation.from_euler("z", x)
            assert isinstance(turn, Rotation | None)
            return turn.apply([1.0, 2.0, 0.0])[0]
    """,
    "array of objects": """
        def f(x):
            parts = np.empty(2, dtype=object)
            parts[:] = [x * np.ones(1), x * x * np.ones(1)]
            return sum(part[0] for part in parts)
    """,
    "passed on": """
        from functools import partial, reduce
        make = partial(np.array, dtype=float)
        def f(x): return sum(map(float, make([x, 2]))) * reduce(np.dot, [[x, 1], [x, x]])
    """,
    "float and complex": """
        import cmath
        def f(x):
            z = complex(float(x), x) * cmath.exp(complex(imag=x)) + cmath.rect(x, 2 * x)
            return cmath.phase(z) + cmath.polar(cmath.sqrt(-x) + cmath.log(z, 3))[0]
    """,
    "own __float__": """
        class Parameter:
            def __init__(self, value): self.value = float(value)
            def __float__(self): return float(self.value)
        def f(x): return float(Parameter(x)) ** 2
    """,
    "methods of plain arrays": """
        A = np.arange(4.0).reshape(2, 2)
        def f(x): return A.dot(np.ones(2) * x).dot(A[1].clip(x, 4 * x))
    """,
    "constructor, property and operator": """
        class Base:
            def __init__(self, x): self.__parts = np.array([x, x * x])
            @property
            def parts(self): return np.array(list(self.__parts))
        class Model(Base):
            def __init__(self, x): super().__init__(float(x))
            def __mul__(self, y): return np.linalg.norm([y, *self.parts])
        def f(x): return Model(x) * x
    """,
    "generator, lambda and comprehension": """
        def powers(x):
            for k in range(3):
                yield float(x) ** k
        def f(x): return max(sorted({k: float(y) for k, y in enumerate(powers(2 * x))}.values(),
                                    key=lambda y: float(y)))
    """,
    "decorator": """
        import functools
        def squared(g):
            @functools.wraps(g)
            def wrapper(*args, **kwargs): return float(g(*args, **kwargs)) ** 2
            return wrapper
        @squared
        def f(x, /, scale=2.0, *rest, shift=1.0, **options):
            return np.array([x]).sum() * scale + shift
    """,
    "locals": """
        def g(x, y): return x * y
        def f(x):
            y = float(x)
            return g(**locals())
    """,
    "type": """
        def f(x):
            if type(x) is not float or type(x * np.ones(2)) != np.ndarray: raise TypeError
            return type(x)(x) ** 3
    """,
    "index tricks and ufunc methods": """
        def f(x): return np.add.reduce([x, np.r_[x, 1].prod()]) * np.float64(x)
    """,
    "__array__": """
        class Grid:
            def __array__(self, dtype=None, copy=None): return np.eye(2)
        def f(x): return (np.array(Grid()) * x * x).sum()
    """,
    "objects made at import": """
        import scipy.interpolate, scipy.stats
        table = scipy.interpolate.CubicSpline([0, 1, 2, 3], [0, 1, 8, 27])
        noise, step = scipy.stats.norm(1, 2), np.vectorize(lambda y: y * y if y > 1 else y)
        def f(x): return table(x) + noise.cdf(x) + step(x * np.arange(3)).sum()
    """,
    "BLAS at import": """
        import scipy.linalg.blas
        from scipy.linalg import blas, lapack
        from scipy.linalg.blas import ddot
        def f(x): return np.array([x]).sum() * ddot([1.0], [2.0])
    """,
    "percent format": """
        def f(x): return x * x * len("%.2f and %r" % (0.5, "y"))
    """,
}
RUNS_EAGERLY = {"objects made at import"}


@pytest.mark.parametrize("name", SOURCES)
def test_gradients_pass_through(install, name):
    package = install(SOURCES[name])
    expected = package.f(0.7), slope(package.f)
    tape.adopt(package)
    assert_allclose(tape.value_and_grad(package.f)(0.7), expected, rtol=1e-7)
    assert_allclose(tape.jvp(package.f, (0.7,), (1.0,)), expected, rtol=1e-7)
    assert package.f(0.7) == expected[0]
    assert not isinstance(package.f(0.7), tape.Tensor)


def test_adopted_code_compiles_and_keeps_its_trace_across_plain_calls(install):
    names = ["float and complex", "constructor, property and operator", "methods of plain arrays"]
    parts = [install(SOURCES[name]) for name in names]
    traces = []

    def f(x):
        traces.append(x)
        return sum(part.f(x) for part in parts)

    expected = [(f(x), slope(f, x)) for x in (0.7, 0.6)]
    tape.adopt(*parts)
    compiled = tape.function(tape.value_and_grad(f))
    with warnings.catch_warnings(action="error"):
        assert_allclose(compiled(0.7), expected[0], rtol=1e-7)
        f(0.7)
        traces.clear()
        assert_allclose(compiled(0.6), expected[1], rtol=1e-7)
    assert not traces


def test_loops_roll_in_adopted_code(install):
    package = install("""
        import math
        class Model:
            def __init__(self, k):
                self.u = np.zeros(500)
                for i in range(1, 500):
                    self.u[i] = float(self.u[i - 1]) * k + math.sin(k * i)
        def f(k):
            total = 0.0
            for u in Model(k).u:
                total += u * u
            return total
    """)
    expected = package.f(0.7), slope(package.f)
    tape.adopt(package)
    compiled = tape.function(tape.value_and_grad(package.f))
    assert_allclose(compiled(0.7), expected, rtol=1e-6)
    assert compiled.explain(0.7).count(": rolled") == 2


def test_vmap_and_a_tape_block_reach_adopted_code(install):
    tape.adopt(package := install("def f(x): return np.array([float(x), 2]).prod()"))
    assert_allclose(tape.vmap(package.f)(np.arange(3.0)), [0, 2, 4])
    package.f(1.0)
    with tape.Tape() as t:
        y = package.f(x := t.watch(3.0))
    assert t.gradient(y, x) == 2


def test_adopting_inside_a_tape(install):
    package = install("def f(x): return float(x) ** 2")
    with tape.Tape() as t:
        tape.adopt(package)
        y = package.f(x := t.watch(3.0))
    assert t.gradient(y, x) == 6


LATE = """
    SCALE = np.ones(2)
    class Model:
        def __init__(self, x): self.y = np.array([x, x]) @ SCALE
"""


def test_a_submodule_that_is_imported_later(install):
    tape.adopt(package := install("", late=LATE))
    late = importlib.import_module(f"{package.__name__}.late")
    assert tape.grad(lambda x: late.Model(x).y)(1.0) == 2
    assert type(late.__loader__) is type(package.__loader__)


def test_a_submodule_that_is_imported_under_a_tape_makes_plain_constants(install):
    source = """
        def ones(): return np.ones(2)
        def f(x):
            from .late import Model
            return Model(x).y
    """
    late = LATE.replace("SCALE = np.ones(2)", "from . import ones; SCALE = ones()")
    tape.adopt(package := install(source, late=late))
    assert tape.grad(package.f)(1.0) == 2
    assert type(package.late.SCALE) is np.ndarray


@pytest.mark.parametrize("base", ["types.ModuleType", "object"])
def test_an_object_that_wraps_the_module(install, base):
    package = install(f"""
        import sys, types
        def f(x): return np.array([x, x]).prod()
        class Wrapper({base}):
            def __init__(self, module): self.module = module
            def __getattr__(self, name): return getattr(self.module, name)
        sys.modules[__name__] = Wrapper(sys.modules[__name__])
    """)
    tape.adopt(package)
    assert tape.grad(package.f)(3.0) == 6


def test_closures_that_are_made_while_nothing_records(install):
    package = install("def scaled(k): return lambda x: np.array([x, k]).prod()")
    before = package.scaled(2.0)
    tape.adopt(package)
    for k in (3.0, 4.0):
        after = package.scaled(k)
        assert tape.grad(lambda x: before(x) + after(x))(1.0) == 2 + k  # noqa: B023


def test_a_package_is_as_it_was_while_nothing_records(install):
    package = install("""
        CONSTANTS = {}
        def f(x, *, scale=2.0):
            table = CONSTANTS.setdefault("table", np.linspace(0, 1, 3))
            return float(x) * scale * table.sum()
    """)
    before, code = dict(vars(package)), package.f.__code__
    signature = inspect.signature(package.f)
    tape.adopt(package)
    assert package.f.__code__ is code
    assert tape.grad(package.f)(1.0) == 3
    assert inspect.signature(package.f) == signature
    assert type(package.f(1.0)) is np.float64
    assert package.f.__code__ is code
    assert all(vars(package)[name] is value for name, value in before.items())


def test_another_thread_runs_the_package_as_it_is(install):
    tape.adopt(package := install("def f(x): return np.zeros(2) + float(x)"))
    results = []
    with tape.Tape() as t:
        thread = threading.Thread(target=lambda: results.append(package.f(1.0)))
        thread.start()
        thread.join()
        y = package.f(x := t.watch(1.0)).sum()
    assert type(results[0]) is np.ndarray
    assert t.gradient(y, x) == 2


def test_a_module_that_adopts_itself(install):
    package = install("""
        import sys, tape
        tape.adopt(sys.modules[__name__])
        def f(x): return np.array([x, x]).prod()
        slope = tape.grad(f)(3.0)
    """)
    assert package.slope == 6


def test_a_traceback_shows_the_package_s_own_line(install):
    tape.adopt(package := install("def f(x):\n    return np.array([x])[3]"))
    with pytest.raises(IndexError) as caught:
        tape.grad(package.f)(1.0)
    assert "return np.array([x])[3]" in "".join(str(entry) for entry in caught.traceback)


def test_other_packages_are_left_alone(install):
    source = "def f(x): return np.array([x, x]).prod()"
    other = install(source)
    tape.adopt(install(f"import {other.__name__} as other\n{source}"))
    with pytest.raises(tape.GradientLostError):
        tape.grad(other.f)(1.0)
    assert other.__name__ in sys.modules


CACHES = """
    import dataclasses, functools
    calls, state = [], {}
    @functools.lru_cache
    def square(x): return x * x
    @dataclasses.dataclass(frozen=True)
    class Fluid:
        k: float
        @functools.cache
        def cube(self): return self.k ** 3
    @functools.cache
    def table(n):
        calls.append(n)
        return np.arange(n) * 1.0
    @functools.cache
    def scaled(n): return [np.ones(n) * state["k"]]
    def f(x):
        state["k"] = x
        return square(x) + Fluid(x).cube() + table(3).sum() * scaled(2)[0].sum()
"""


def test_a_cache_never_returns_a_value_of_another_tape(install):
    tape.adopt(package := install(CACHES))
    for x in (2.0, 2.0, 3.0):
        assert tape.grad(package.f)(x) == 2 * x + 3 * x * x + 6
    assert package.calls == [3]
    assert type(package.f(2.0)) is np.float64


def test_plots_and_progress_bars_get_plain_values(install):
    pytest.importorskip("tqdm")
    package = install("""
        import io, matplotlib.figure, tqdm
        def f(x):
            with tqdm.tqdm(total=2 * x, file=io.StringIO()) as bar:
                bar.update(x)
            (line,) = matplotlib.figure.Figure().subplots().plot([x, x])
            assert line.get_ydata()[0] == 3
            return sum(y * y for y in tqdm.tqdm(x * np.ones(2), file=io.StringIO()))
    """)
    tape.adopt(package)
    assert tape.grad(package.f)(3.0) == 12

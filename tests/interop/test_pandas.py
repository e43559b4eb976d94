"""Series and DataFrames that carry gradients, against pandas' own values."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tape
from tests.interop.idioms import check, table

PREAMBLE = """
import pandas as pd
days = pd.date_range("2020-01-25", periods=24)
x = pd.Series(np.linspace(0.1, 1, 24), days)
gappy = np.sin(5 * x).mask(np.arange(24) % 5 == 1)
frame = pd.DataFrame({"x": x, "y": gappy, "site": list("abc") * 8})
"""

ARITHMETIC = table("""
    p * x - gappy.iloc[::-2]
    (p * x).sub(gappy, fill_value=1) / x ** p
    np.exp(-p * frame[["x", "y"]]) + np.hypot(x, p).mean()
    frame[["x", "y"]].mul(p * x, axis=0) - frame[["y", "x"]] * p
    (p * x).dot(x) + x @ (p * x)
    (p * gappy).fillna(p).clip(-0.5, p / 2).abs()
    (p * x).where(gappy > 0, p ** 2)
    np.where(gappy > 0, p * x, x)
    pd.Series([p, 2, p * p], list("abc")) * pd.Series({"c": p, "a": 3})
""")
COLUMNS = table("""
    d = frame.copy() ; d["z"] = p * np.arange(24) ; d.z * d.y
    d = frame.copy() ; d["x"] *= p ; d.loc[d.site == "a", "x"] = p * p ; d.x
    d = frame.copy() ; d.loc[days[3], "y"] = p ; d.iloc[0, 0] = 2 * p ; d[["x", "y"]]
    frame.assign(z=lambda d: d.x ** p).drop(columns="site").sum(axis=1)
    pd.DataFrame({"a": p * x, "b": p}).to_numpy()
    pd.DataFrame(p * np.eye(3)).T.iloc[1:].values
    pd.concat([p * x, x ** p], axis=1).mean()
    frame.assign(z=p * x).merge(pd.DataFrame({"site": list("ab"), "w": [1, 2]})).eval("z * w")
""")
REDUCTIONS = table("""
    s = gappy * p + x ** p ; [s.sum(), s.mean(), s.std(), s.var(ddof=0), s.prod(), s.sem()]
    s = gappy * p + x ** p ; [s.min(), s.max(), s.median(), s.quantile(0.3), s.skew(), s.kurt()]
    s = gappy * p ; s.cumsum() + s.cumprod() + s.cummax()
    s = gappy + x ** p ; [s.corr(x), s.cov(x)]
""")
SELECTION = table("""
    s = x ** p ; s["2020-02"].sum() + s.iloc[3] + s.loc[days[5]] + s[gappy > 0].sum()
    (gappy * p).dropna().sort_index(ascending=False).head(5)
    s = gappy * p ; s.shift(2) + s.diff() + (x ** p).pct_change()
    s = gappy * p ; s.ffill() + s.bfill() + s.interpolate()
    (x ** p).reindex(days[::2].shift(7))
""")
GROUPS_AND_WINDOWS = table("""
    g = (gappy * p).groupby(frame.site) ; g.sum() + g.mean() + g.std() + g.max() + g.first()
    g = (gappy * p).groupby(frame.site) ; g.transform("mean") + g.cumsum() + g.shift()
    frame.assign(z=x ** p).groupby("site").agg({"z": "sum", "x": "mean"})
    (x ** p).groupby(frame.site).apply(lambda s: (s * s).sum())
    r = (gappy * p).rolling(4, min_periods=2) ; r.sum() + r.mean() + r.std() + r.max()
    (gappy * p).rolling("3D").mean() + (x ** p).rolling(5, center=True).median()
    (gappy * p).expanding().mean() + (gappy * p).ewm(span=4).mean()
    r = (gappy * p).resample("W") ; r.sum() + r.mean() + r.last()
""")


@pytest.mark.parametrize("line", ARITHMETIC + COLUMNS + REDUCTIONS + SELECTION + GROUPS_AND_WINDOWS)
def test_idiom(install, line):
    check(install, PREAMBLE, line)


def test_a_gradient_has_the_labels_of_its_argument():
    s = pd.Series([1.0, np.nan, 3.0], list("cab"), name="flow")
    slope = tape.grad(lambda s: (s**2).sum())(s)
    pd.testing.assert_series_equal(slope, (2 * s).fillna(0))


def test_a_gradient_in_a_frame_leaves_out_the_columns_that_hold_no_floats():
    frame = pd.DataFrame({"a": [1.0, 2.0], "name": ["x", "y"], "b": [3.0, 4.0]}, [7, 5])
    slope = tape.grad(lambda d: (d.a * d.b).sum())(frame)
    pd.testing.assert_frame_equal(slope, pd.DataFrame({"a": frame.b, "b": frame.a}))


def test_a_compiled_function_sees_edits_of_a_frame_that_it_is_given():
    slope = tape.function(tape.grad(lambda p, d: (p * d.flow).mean()))
    frame = pd.DataFrame({"flow": [1.0, np.nan, 3.0]})
    assert_allclose(slope(2.0, frame), 2)
    frame.loc[1, "flow"] = 8.0
    assert_allclose(slope(2.0, frame), 4)
    assert_allclose(slope(2.0, frame[:1]), 1)


def test_importing_tape_imports_neither_pandas_nor_xarray():
    script = "import sys, tape, tape.numpy; assert not {'pandas', 'xarray'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)

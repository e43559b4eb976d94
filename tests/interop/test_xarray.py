"""DataArrays and Datasets that carry gradients, against xarray's own values."""

import numpy as np
import pytest
import xarray as xr

import tape
from tests.interop.idioms import check, table

PREAMBLE = """
import pandas as pd, xarray as xr
coords = {"time": pd.date_range("2020-01-28", periods=8), "lat": [10.0, 20.0, 40.0]}
field = xr.DataArray(np.cos(np.arange(24.0)).reshape(8, 3), coords)
gappy = field.where(field > -0.8)
"""

LINES = table("""
    p * field.lat / 40 * field.T + np.exp(p * field)
    (p * field).isel(lat=[0, 1]) - field.isel(lat=[1, 2]) ** 2
    a = gappy * p ; a.mean("time") + a.sum("time") + a.std("time") + a.max("time")
    (p * field).weighted(np.cos(np.deg2rad(field.lat))).mean("lat")
    a = p * field ; a.sel(lat=20.0) + a.sel(lat=33, method="nearest") + a[:, 0]
    a = p * field ; a.shift(time=1) + a.diff("time") + a.cumsum("time")
    (p * gappy).fillna(p).clip(-1, 1) + xr.where(field > 0, p, field)
    (p * gappy).groupby("time.month").mean()
    (p * gappy).rolling(time=3, min_periods=1).mean()
    (p * field).resample(time="3D").sum()
    (p * field).coarsen(time=2).mean()
    (p * field).differentiate("lat") + (p * field).integrate("lat")
    xr.dot(p * field, field, dim="lat")
    xr.concat([p * field, field], "member").stack(z=("time", "lat")).values
    d = xr.Dataset({"u": p * field}) ; d["v"] = d.u ** 2 ; d.mean("lat").to_dataarray()
    a = field.copy() ; a.loc[{"lat": 20.0}] = p ; a
    xr.DataArray(p * np.arange(3.0), dims="lat") * field
    xr.apply_ufunc(np.tanh, p * field)
""")


@pytest.mark.parametrize("line", LINES)
def test_idiom(install, line):
    check(install, PREAMBLE, line)


def test_a_gradient_has_the_labels_of_its_argument():
    a = xr.DataArray([[1.0, 2.0], [3.0, 4.0]], {"x": [5, 6], "y": ["a", "b"]})
    xr.testing.assert_equal(tape.grad(lambda a: (a**2).sum())(a), 2 * a)
    slope = tape.grad(lambda d: (d.u * d.v).sum())(xr.Dataset({"u": a, "v": a + 1}))
    xr.testing.assert_equal(slope, xr.Dataset({"u": a + 1, "v": a}))
    assert type(slope.u.data) is np.ndarray

"""Text and plots take tracked values, since nothing flows back from them."""

import io
import logging

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path
from numpy.testing import assert_array_equal

import tape


def test_percent_formats_and_logs(caplog):
    with tape.Tape() as t:
        x = t.watch(1.5)
        assert "%.2f %d %s %g" % (x, x, x, x * x) == "1.50 1 1.5 2.25"  # noqa: UP031
        logging.getLogger("fit").warning("loss %.1e", x)
        with pytest.raises(tape.GradientLostError):
            float(x) % 2
        with pytest.raises(tape.GradientLostError):
            "%f" % float(x)  # noqa: UP031
    assert caplog.messages == ["loss 1.5e+00"]


def test_a_progress_bar():
    tqdm = pytest.importorskip("tqdm").tqdm
    with tape.Tape() as t, tqdm(total=2, file=(out := io.StringIO())) as bar:
        x = t.watch(1.5)
        bar.set_postfix(loss=x * x)
    assert "loss=2.25" in out.getvalue()


def test_plots():
    figure = Figure(figsize=(1, 1))
    axes = figure.subplots()
    with tape.Tape() as t:
        x = t.watch(np.arange(4.0))
        (line,) = axes.plot(x, x * x)
        axes.scatter(x, 2 * x, c=x, s=x[1])
        axes.imshow(np.outer(x, x))
        axes.contourf(np.outer(x, x))
        axes.fill_between(x, x, 2 * x)
        axes.errorbar(x, x, x)
        axes.bar(x, x)
        axes.hist(x)
        axes.axhline(x[1])
        axes.set_xlim(x[0], x[3])
        figure.savefig(io.BytesIO(), format="svg")
        y = x @ x
    assert_array_equal(line.get_xydata()[:, 1], [0, 1, 4, 9])
    assert_array_equal(t.gradient(y, x), [0, 2, 4, 6])


@pytest.mark.parametrize(
    "compute", [lambda x: Path(x.reshape(-1, 2)).vertices, lambda x: Figure().subplots().psd(x)]
)
def test_what_matplotlib_computes_for_its_caller_is_still_refused(compute):
    with pytest.raises(tape.GradientLostError), tape.Tape() as t:
        compute(t.watch(np.arange(4.0)))

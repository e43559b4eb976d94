import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tape
from tape import TapeError, distributed
from tests.checks import assert_close

ROOT = Path(__file__).parents[2]
LAUNCHER = Path(sys.executable).with_name("mpiexec.gforker")  # unlike mpiexec, it opens no port


def launch(count, *args):
    """The exit status and the output of a job. One that hangs fails the test."""
    with subprocess.Popen(
        [LAUNCHER, "-n", str(count), sys.executable, *args],
        cwd=ROOT,
        # A rank that waits would otherwise spin, on a core that another needs.
        env={**os.environ, "UCX_TLS": "self,sm", "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as job:
        try:
            output = job.communicate(timeout=180)[0]
        except BaseException:
            os.killpg(job.pid, signal.SIGKILL)
            raise
    return job.returncode, output


@pytest.mark.parametrize("count", [2, 3])
def test_ranks_get_the_values_and_derivatives_of_one_process(count):
    programs = "values derivatives pruning data_parallel heat compiled on_a_device child".split()
    finished = f"finished: {' '.join(map(str, range(count)))}\n"
    assert launch(count, "-m", "tests.distributed.ranks", *programs) == (0, finished)


@pytest.mark.parametrize(
    ("program", "count", "message"),
    [
        ("raises", 3, "ValueError: bad batch"),
        ("exits", 3, "has reached the end of its program"),
        ("other_shape", 2, "of float64, shape (3, 2)"),
        ("other_order", 2, "average_gradients at 'b'"),
        ("skips_backward", 2, "has reached the gradient of all_reduce"),
        ("both_send", 2, "as sender, but rank"),
        ("recomputed", 2, "under recompute"),
    ],
)
def test_a_mistake_on_one_rank_ends_the_job(program, count, message):
    status, output = launch(count, "-m", "tests.distributed.ranks", program)
    assert status != 0
    assert message in output
    assert "finished:" not in output


def test_an_error_before_the_first_exchange_ends_the_job():
    code = "import os, tape.distributed as d; d.all_reduce(1 / int(os.environ['PMI_RANK']))"
    status, output = launch(2, "-c", code)
    assert status != 0
    assert "ZeroDivisionError" in output


def test_the_heat_example_finds_the_rates():
    status, output = launch(2, "-m", "examples.heat_ranks", "--iterations", "40")
    assert status == 0
    assert_close([float(word) for word in output.split()[-3::2]], [0.2, 0.01], 0.03)


def test_without_a_launcher_the_world_is_one_process():
    assert (distributed.rank(), distributed.size()) == (0, 1)
    gradients = {"w": np.ones(2), "frozen": None}
    assert_close(distributed.average_gradients(gradients), gradients)
    lonely = tape.value_and_grad(lambda x: distributed.sendrecv(x, None, None))
    assert_close(lonely(2.0), [0, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: distributed.broadcast(1.0, root=1), "root must be a rank from 0 to 0"),
        (lambda: distributed.sendrecv(1.0, -1, None), "dest must be a rank"),
        (lambda: distributed.sendrecv(1.0, 0, None), "its own partner"),
        (lambda: distributed.all_reduce(1.0, "product"), "op must be one of"),
        (lambda: distributed.all_gather("text"), "exchanges numbers"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(TapeError, match=message):
        call()

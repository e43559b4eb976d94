from functools import partial

from dask.distributed import Client
from numpy.testing import assert_array_equal

import tape
from tests.transforms.travellers import STARTS, fit, misfit


def test_a_multistart_fit_gives_the_serial_result():
    task = partial(fit, tape.function(tape.value_and_grad(misfit)))
    with Client(n_workers=2, threads_per_worker=2, dashboard_address=None) as client:
        assert_array_equal(client.gather(client.map(task, STARTS)), list(map(task, STARTS)))

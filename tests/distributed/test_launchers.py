"""Processes that a launcher started together never take themselves for a world of one."""

import os
import sys
from types import SimpleNamespace

import pytest

from tape import TapeError
from tape.backends import mpi

STEP = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"}
SEVERAL = [
    STEP,
    {**STEP, "SLURM_STEP_ID": "0", "ENVIRONMENT": "BATCH"},
    {**STEP, "SLURM_STEP_ID": "2", "SLURM_STEP_NUM_TASKS": "4"},
    {"SLURM_PROCID": "3"},
    {"WORLD_SIZE": "4", "RANK": "0"},
    {"PMI_SIZE": "2", "PMI_RANK": "0"},
    {"PMIX_RANK": "1"},
    {"OMPI_COMM_WORLD_SIZE": "2"},
    {"MV2_COMM_WORLD_SIZE": "2"},
]
ALONE = {
    "batch script": {**STEP, "ENVIRONMENT": "BATCH"},
    "shell of salloc": {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4"},
    "interactive step": {**STEP, "SLURM_STEP_ID": "4294967290"},
    "step of one task": {**STEP, "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "1"},
    "torchrun with one process": {"WORLD_SIZE": "1", "RANK": "0"},
}


def world_in(monkeypatch, environment, size):
    """The world of a process with these variables, whose MPI library sees `size` processes."""
    comm = SimpleNamespace(Get_rank=lambda: 0, Get_size=lambda: size)
    library = SimpleNamespace(COMM_WORLD=SimpleNamespace(Dup=lambda: comm))
    monkeypatch.setattr(mpi, "require", lambda *names: library)
    monkeypatch.setattr(mpi.atexit, "register", lambda function: None)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.setattr(os, "environ", dict(environment))
    return mpi.world.__wrapped__()


@pytest.mark.parametrize("environment", SEVERAL, ids=" ".join)
def test_processes_join_or_raise(monkeypatch, environment):
    assert world_in(monkeypatch, environment, 4).size == 4
    with pytest.raises(TapeError, match="MPI sees only one"):
        world_in(monkeypatch, environment, 1)


def test_a_missing_mpi4py_is_an_error_under_a_launcher(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(STEP))
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(TapeError, match=r"SLURM_NTASKS=4.*mpi4py is not installed"):
        mpi.world.__wrapped__()


@pytest.mark.parametrize("case", ALONE)
def test_one_process_in_a_larger_allocation_needs_no_mpi(monkeypatch, case):
    monkeypatch.delitem(sys.modules, "mpi4py.MPI", raising=False)
    assert type(world_in(monkeypatch, ALONE[case], 1)) is mpi.World

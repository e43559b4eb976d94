"""Run the notebooks again, and store their outputs: `make tutorials`, or name some as arguments."""

import os
import sys
import tempfile
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

FOLDER = Path(__file__).resolve().parent
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))


def read(path: Path) -> nbformat.NotebookNode:
    return nbformat.read(path, as_version=4)


def execute(path: Path, cwd: Path) -> nbformat.NotebookNode:
    """The notebook with new outputs, from this interpreter and this checkout."""
    notebook = read(path)
    with tempfile.TemporaryDirectory() as private:
        kernel = AsyncKernelManager(
            # With no folders to search, "python3" can only be the running interpreter.
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            connection_file=f"{private}/kernel.json",
            transport="ipc" if os.name == "posix" else "tcp",
        )
        client = NotebookClient(
            notebook, kernel, timeout=300, record_timing=False, coalesce_streams=True
        )
        client.execute(cwd=cwd, env=_environment(private), cleanup_kc=True)
    notebook.metadata.language_info = {"name": "python", "pygments_lexer": "ipython3"}
    return notebook


def _environment(private: str) -> dict[str, str]:
    paths = [str(FOLDER.parents[1]), os.environ.get("PYTHONPATH")]
    return os.environ | {
        "IPYTHONDIR": private,
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        "OPENBLAS_NUM_THREADS": "1",  # so that sums round alike, whatever the count of cores
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "PYTHONWARNINGS": "error::RuntimeWarning",  # such as a function that did not compile
        "UCX_TLS": "self,sm",  # MPI's ranks talk through shared memory, and open no port
    }


def main() -> None:
    for path in [Path(name) for name in sys.argv[1:]] or NOTEBOOKS:
        print(path.name, flush=True)
        nbformat.write(execute(path, FOLDER), path)


if __name__ == "__main__":
    main()

"""What an MPI launcher tells a process through its environment."""

import gc
import os
import sys

_SIZE_AND_RANK = {
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK",
    "PMI_SIZE": "PMI_RANK",
    "SLURM_STEP_NUM_TASKS": "SLURM_PROCID",
}


_OWN_CODE_ONLY = "MPILB_OWN_CODE_ONLY"


def launched_as() -> tuple[int, int] | None:
    """This process's rank and the number of ranks, if a launcher started it."""
    for size_name, rank_name in _SIZE_AND_RANK.items():
        size = int(os.environ.get(size_name) or 0)
        # An interactive `srun --pty bash` is a step of one task, and no MPI job.
        if size > 1 or (size and not size_name.startswith("SLURM")):
            return int(os.environ.get(rank_name) or 0), size
    return None


def start_quickly(*, own_code_only: bool = False) -> None:
    """Spare a process that is ours, and those that it starts, the slow parts of importing."""
    gc.set_threshold(100_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if own_code_only or _OWN_CODE_ONLY in os.environ:
        os.environ[_OWN_CODE_ONLY] = "1"
        sys.meta_path.insert(0, _WithoutExtras())


class _WithoutExtras:
    """pyarrow and numba import these unasked, which costs a tenth of a second and 100 MB."""

    def find_spec(self, name: str, path: object, target: object = None, /) -> None:
        if name in ("pandas", "scipy"):
            raise ModuleNotFoundError(f"No module named '{name}'", name=name)


def set_defaults() -> None:
    """Settings for a rank, which have to be made before MPI and NumPy load. The site's win."""
    start_quickly()
    # Arrow's allocator keeps freed pages for 30 s, unless the budget asks for them sooner.
    defaults = {"OMP_NUM_THREADS": "1", "MIMALLOC_PURGE_DELAY": "30000"}
    size = os.environ.get("OMPI_COMM_WORLD_SIZE")
    if size and os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") == size:
        # On one host, looking for networks takes a second and makes every rank listen on them.
        # Open MPI 4 knows its shared memory only as vader, and 5 by that name too.
        defaults |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader"}
    for name, value in defaults.items():
        os.environ.setdefault(name, value)

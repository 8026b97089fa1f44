"""What an MPI launcher tells a process through its environment."""

import os

_SIZE_AND_RANK = {
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK",
    "PMI_SIZE": "PMI_RANK",
    "SLURM_STEP_NUM_TASKS": "SLURM_PROCID",
}


def launched_as() -> tuple[int, int] | None:
    """This process's rank and the number of ranks, if a launcher started it."""
    for size_name, rank_name in _SIZE_AND_RANK.items():
        size = int(os.environ.get(size_name) or 0)
        # An interactive `srun --pty bash` is a step of one task, and no MPI job.
        if size > 1 or (size and not size_name.startswith("SLURM")):
            return int(os.environ.get(rank_name) or 0), size
    return None


def set_defaults() -> None:
    """Settings for a rank, which have to be made before MPI and NumPy load. The site's win."""
    defaults = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    size = os.environ.get("OMPI_COMM_WORLD_SIZE")
    if size and os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") == size:
        # On one host, looking for networks takes a second and makes every rank listen on them.
        defaults |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm"}
    for name, value in defaults.items():
        os.environ.setdefault(name, value)

"""The command line that starts the ranks."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig

from mpilb.errors import InputError

_FIRST_FAULT_TOLERANT_OPEN_MPI = 5


def find_launcher() -> list[str]:
    """The site's choice, else the one that was installed with this package, else any."""
    chosen = shlex.split(os.environ.get("MPILB_MPIEXEC", ""))
    beside_python = sysconfig.get_path("scripts") + os.pathsep + os.environ.get("PATH", "")
    program = shutil.which(chosen[0]) if chosen else shutil.which("mpiexec", path=beside_python)
    if not program:
        name = chosen[0] if chosen else "mpiexec"
        raise InputError(f"cannot find the MPI launcher '{name}'. Set MPILB_MPIEXEC to one.")
    return [program, *chosen[1:]]


def launch_command(ranks: int) -> list[str]:
    """Everything but the program to run."""
    launcher = find_launcher()
    site_flags = shlex.split(os.environ.get("MPILB_MPI_ARGS", ""))
    return [*launcher, "-n", str(ranks), *_our_flags(launcher, site_flags), *site_flags]


def _our_flags(launcher: list[str], site_flags: list[str]) -> list[str]:
    banner = subprocess.run([*launcher, "--version"], capture_output=True, text=True, check=False)
    open_mpi = re.search(r"\((?:Open MPI|OpenRTE)\) (\d+)", banner.stdout)
    if not open_mpi:
        return []
    flags = [["--bind-to", "none"], ["--oversubscribe"]]
    if os.geteuid() == 0:
        flags.append(["--allow-run-as-root"])
    if int(open_mpi[1]) >= _FIRST_FAULT_TOLERANT_OPEN_MPI:
        flags += [["--with-ft", "ulfm"], ["--mca", "async_mpi_finalize", "1"]]
    named = [flag[1] if flag[0] == "--mca" else flag[0] for flag in flags]
    kept = [flag for flag, name in zip(flags, named, strict=True) if name not in site_flags]
    return [word for flag in kept for word in flag]

"""The command line that starts the ranks."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sysconfig

from mpilb.errors import InputError
from mpilb.launch.hosts import Hosts

_FIRST_FAULT_TOLERANT_OPEN_MPI = 5
_FORWARDED = ("MPILB_", "MPI4PY_", "PYTHONPATH")


def find_launcher() -> list[str]:
    """The site's choice, else the one that was installed with this package, else any."""
    chosen = shlex.split(os.environ.get("MPILB_MPIEXEC", ""))
    beside_python = sysconfig.get_path("scripts") + os.pathsep + os.environ.get("PATH", "")
    program = shutil.which(chosen[0]) if chosen else shutil.which("mpiexec", path=beside_python)
    if not program:
        name = chosen[0] if chosen else "mpiexec"
        raise InputError(f"cannot find the MPI launcher '{name}'. Set MPILB_MPIEXEC to one.")
    return [program, *chosen[1:]]


def launch_command(workers: int, hosts: Hosts) -> list[str]:
    """Everything but the program to run. Rank 0 is on this host."""
    launcher = find_launcher()
    site_flags = shlex.split(os.environ.get("MPILB_MPI_ARGS", ""))
    named = [(flag, flag[1] if flag[0] == "--mca" else flag[0]) for flag in _our_flags(launcher)]
    flags = [word for flag, name in named if name not in site_flags for word in flag]
    if hosts:
        here = socket.gethostname()
        ranks = {here: 0} | hosts | {here: hosts.get(here, 0) + 1}
        flags += ["-host", ",".join(f"{host}:{count}" for host, count in ranks.items())]
    return [*launcher, "-n", str(workers + 1), *flags, *site_flags]


def _our_flags(launcher: list[str]) -> list[list[str]]:
    banner = subprocess.run([*launcher, "--version"], capture_output=True, text=True, check=False)
    open_mpi = re.search(r"\((?:Open MPI|OpenRTE)\) (\d+)", banner.stdout)
    if not open_mpi:
        return []
    flags = [["--bind-to", "none"], ["--oversubscribe"]]
    flags += [["-x", name] for name in os.environ if name.startswith(_FORWARDED)]
    if os.geteuid() == 0:
        flags.append(["--allow-run-as-root"])
    if int(open_mpi[1]) >= _FIRST_FAULT_TOLERANT_OPEN_MPI:
        flags += [["--with-ft", "ulfm"], ["--mca", "async_mpi_finalize", "1"]]
    return flags

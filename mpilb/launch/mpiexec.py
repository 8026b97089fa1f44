"""The command line that starts the ranks, and the MPI library that goes with it."""

import contextlib
import os
import re
import shlex
import shutil
import socket
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from mpilb.errors import InputError
from mpilb.kernels.cache import cache_root
from mpilb.launch.hosts import Hosts, this_host

_FIRST_FAULT_TOLERANT_OPEN_MPI = 5
_FORWARDED = ("MPILB_", "MPI4PY_", "PYTHONPATH")
_LIBRARY_FOLDERS = "lib", "lib64", "lib/release", f"lib/{sysconfig.get_config_var('MULTIARCH')}"
_OPEN_MPI_LIBRARY, _MPICH_LIBRARY = "libmpi.so.40", "libmpi.so.12"
_DEBIANS_MPICH_LIBRARY = "libmpich.so.12"

Flags = list[list[str]]


@dataclass(frozen=True)
class Launcher:
    words: list[str]
    banner: str

    @classmethod
    def find(cls) -> "Launcher":
        """The site's choice, else the one that was installed with this package, else any."""
        name, *flags = _words_of("MPILB_MPIEXEC") or [""]
        beside_python = sysconfig.get_path("scripts") + os.pathsep + os.environ.get("PATH", "")
        program = shutil.which(name) if name else shutil.which("mpiexec", path=beside_python)
        if not program:
            raise InputError(
                f"cannot find the MPI launcher '{name or 'mpiexec'}'. Set MPILB_MPIEXEC to one."
            )
        asked = subprocess.run([program, *flags, "--version"], capture_output=True, text=True)
        return cls([program, *flags], asked.stdout)

    @property
    def open_mpi_version(self) -> int | None:
        found = re.search(r"\((?:Open MPI|OpenRTE)\) (\d+)", self.banner)
        return int(found[1]) if found else None

    @property
    def is_srun(self) -> bool:
        return self.banner.startswith("slurm")

    @property
    def tolerates_faults(self) -> bool:
        return (self.open_mpi_version or 0) >= _FIRST_FAULT_TOLERANT_OPEN_MPI

    def command(self, workers: int, hosts: Hosts) -> list[str]:
        """Everything but the program to run. Rank 0 is on this host."""
        here = this_host()
        ranks = {here: 0} | hosts | {here: hosts.get(here, 0) + 1} if hosts else {}
        site_flags = _words_of("MPILB_MPI_ARGS")
        taken = {word.partition("=")[0] for word in (*self.words, *site_flags)}
        ours = self._srun_flags(ranks) if self.is_srun else self._mpiexec_flags(ranks)
        flags = [word for flag in ours if _name_of(flag) not in taken for word in flag]
        settings = [f"{name}={value}" for name, value in self.library_settings().items()]
        command = [*self.words, "-n", str(workers + 1), *flags, *site_flags]
        if self.is_srun:  # which would warn that rank 0 is one task too many
            command = ["env", "-u", "SLURM_NTASKS_PER_NODE", *command]
        return [*command, "env", *settings] if settings else command

    def library_settings(self) -> dict[str, str]:
        """The variables that make mpi4py load the library that was installed with the launcher."""
        if "MPI4PY_LIBMPI" in os.environ:
            return {}
        is_hydra = self.banner.startswith(("HYDRA", "Intel"))
        names = [_MPICH_LIBRARY, _DEBIANS_MPICH_LIBRARY] * is_hydra
        names += [_OPEN_MPI_LIBRARY] * bool(self.open_mpi_version)
        prefix = Path(self.words[0]).resolve().parent.parent
        paths = (prefix / folder / name for folder in _LIBRARY_FOLDERS for name in names)
        library = next(filter(Path.exists, paths), None)
        if library is None:
            return {}
        if library.name != _DEBIANS_MPICH_LIBRARY:
            return {"MPI4PY_LIBMPI": str(library)}
        folders = filter(None, (str(_alias(library).parent), os.environ.get("LD_LIBRARY_PATH")))
        return {"MPI4PY_LIBMPI": str(library), "LD_LIBRARY_PATH": os.pathsep.join(folders)}

    def _mpiexec_flags(self, ranks: Hosts) -> Flags:
        flags = [["-host", ",".join(f"{h}:{count}" for h, count in ranks.items())]] if ranks else []
        if not self.open_mpi_version:
            return flags
        flags += [["--bind-to", "none"], ["--oversubscribe"]]
        flags += [["-x", name] for name in os.environ if name.startswith(_FORWARDED)]
        if os.geteuid() == 0:
            flags.append(["--allow-run-as-root"])
        if self.tolerates_faults:
            flags += [["--with-ft", "ulfm"], ["--mca", "async_mpi_finalize", "1"]]
        if "SLURM_JOB_ID" in os.environ and ranks.get(socket.gethostname()) == 1 and not _on_node():
            # Held to the allocation of an salloc, it would move rank 0 off the login node.
            flags.append(["--prtemca" if self.tolerates_faults else "--mca", "ras", "^slurm"])
        return flags

    def _srun_flags(self, ranks: Hosts) -> Flags:
        if not _on_node():
            raise InputError(
                "srun cannot start rank 0 on this host, which is not in an allocation. "
                "Use sbatch, or put srun before the command, or unset MPILB_MPIEXEC."
            )
        nodes = ",".join(host for host, count in ranks.items() for _ in range(count))
        flags = "--mpi=pmix --overcommit --overlap --cpu-bind=none --kill-on-bad-exit=1"
        flags += f" --distribution=arbitrary --nodes={len(ranks)} --nodelist={nodes}"
        return [[flag] for flag in flags.split()]


def _on_node() -> bool:
    return "SLURMD_NODENAME" in os.environ


def _words_of(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise InputError(f"cannot understand {variable}: {error}") from None


def _name_of(flag: list[str]) -> str:
    return flag[1] if flag[0].endswith("mca") else flag[0].partition("=")[0]


def _alias(library: Path) -> Path:
    """mpi4py's wheel asks for MPICH by its usual name, which Debian does not give it."""
    alias = cache_root() / library.parent.name / _MPICH_LIBRARY
    try:
        alias.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            alias.symlink_to(library)
    except OSError as error:
        advice = "Set MPILB_CACHE to a folder that you can write."
        raise InputError(f"cannot make {alias}: {error.strerror}. {advice}") from None
    return alias

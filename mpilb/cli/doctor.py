"""`mpilb doctor`: try what a job needs, and give each problem with its fix."""

import os
import shlex
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from subprocess import DEVNULL, PIPE
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer
from msgspec import json

from mpilb.errors import InputError, JobError, MpilbError
from mpilb.launch.environment import launched_as
from mpilb.memory import format_size

if TYPE_CHECKING:
    from mpilb.launch.hosts import Hosts
    from mpilb.launch.mpiexec import Launcher
    from mpilb.launch.probe import Findings, Folder

OK, WARNING, PROBLEM = "ok", "warning", "problem"
_PROBE_S = 60
_LEAST_WORKER_BYTES, _LEAST_SCRATCH_BYTES = 450e6, 1e9
_IN_MEMORY = "tmpfs", "ramfs"
_ON_A_NETWORK = "nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "panfs", "fuse"


class Check(NamedTuple):
    verdict: str
    text: str
    fix: str = ""


def doctor(
    scratch: Annotated[
        str | None, typer.Option(metavar="DIR", help="Check this in place of the default.")
    ] = None,
) -> None:
    """Check MPI, the hosts, scratch and the kernel cache."""
    if launched_as():
        raise InputError("doctor starts its own ranks. Name your launcher in MPILB_MPIEXEC.")
    verdicts = set()
    for check in _checks(os.path.abspath(os.path.expanduser(scratch)) if scratch else ""):
        verdicts.add(check.verdict)
        print(
            f"{check.verdict:8} {check.text}" + f"\n{'':8} Fix: {check.fix}" * bool(check.fix),
            flush=True,
        )
    if PROBLEM in verdicts:
        raise typer.Exit(1)


def _checks(scratch: str) -> Iterator[Check]:
    from mpilb.launch.hosts import allocated_hosts
    from mpilb.launch.mpiexec import Launcher

    try:
        launcher, hosts = Launcher.find(), allocated_hosts()
        yield Check(OK, f"launcher: {shlex.join(launcher.words)}")
        found = _probe(launcher, hosts, scratch)
    except MpilbError as error:
        fix = (
            "set MPILB_MPIEXEC to your MPI's launcher, and MPI4PY_LIBMPI to nothing but that MPI's "
            "library; or unset both to use the Open MPI that is installed with mpilb."
        )
        yield Check(PROBLEM, f"MPI: {error}", fix)
        return
    yield Check(OK, f"library: {found[0].library}, which matches the launcher")
    if "MPILB_MPIEXEC" in os.environ and (settings := launcher.library_settings()):
        exports = shlex.join(f"{name}={value}" for name, value in settings.items())
        yield Check(OK, f"to run that launcher yourself: export {exports}")
    on_hosts = [check for host in found for check in _host_checks(host, hosts)]
    yield from on_hosts
    if all(check.verdict != PROBLEM for check in on_hosts):
        yield _survival(scratch)


def _probe(launcher: "Launcher", hosts: "Hosts", scratch: str) -> list["Findings"]:
    """Starts a rank on each host, and rank 0 beside them."""
    from mpilb.launch import probe

    workers = len(hosts) or 1
    command = launcher.command(workers, dict.fromkeys(hosts, 1))
    command += [sys.executable, "-P", "-m", probe.__name__, str(workers + 1), os.getcwd(), scratch]
    with subprocess.Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, text=True) as ranks:
        try:
            said, complaints = ranks.communicate(timeout=_PROBE_S)
        except subprocess.TimeoutExpired:
            ranks.terminate()  # which lets it end the ranks
            said, complaints = "", f"They did not answer within {_PROBE_S} seconds."
    lines = [line.partition(probe.MARK)[2] for line in said.splitlines() if probe.MARK in line]
    news = [json.decode(line, type=probe.Findings | str) for line in lines]
    if refusal := next((each for each in news if isinstance(each, str)), None):
        raise JobError(refusal)
    if len(news) <= workers:
        raise JobError(f"the ranks did not start ({shlex.join(command)})\n{complaints}".strip())
    by_host = {each.host: each for each in news if not isinstance(each, str)}
    return [by_host[host] for host in sorted(by_host)]


def _host_checks(found: "Findings", hosts: "Hosts") -> Iterator[Check]:
    host, cache = found.host, found.cache
    size = f"{host}: {found.cores} cores, {format_size(found.memory_bytes)} of memory"
    if found.memory_bytes / hosts.get(host, 1) < _LEAST_WORKER_BYTES:
        fix = (
            f"allow at least {format_size(int(_LEAST_WORKER_BYTES))} for each worker, or use fewer."
        )
        yield Check(PROBLEM, f"{size}, which is too little", fix)
    else:
        yield Check(OK, size)
    if not found.sees_working_folder:
        fix = "work in a folder that every host shares."
        yield Check(PROBLEM, f"{host}: {os.getcwd()} is not there", fix)
    yield scratch_check(host, found.scratch)
    if cache.fault and not found.compiled:
        fix = "set MPILB_CACHE to a folder that you can write."
        yield Check(PROBLEM, f"{host}: kernel cache {cache.path}: {cache.fault}", fix)
    else:
        state = "is ready" if found.compiled else "is filled by the first job"
        yield Check(OK, f"{host}: kernel cache {cache.path} {state}")


def scratch_check(host: str, scratch: "Folder") -> Check:
    place, fix = (
        f"{host}: scratch {scratch.path}",
        "pass --scratch with a folder on a large local disk.",
    )
    if scratch.fault:
        return Check(PROBLEM, f"{place}: {scratch.fault}", fix)
    text = f"{place} has {format_size(scratch.free_bytes)} free on {scratch.file_system}"
    if scratch.file_system in _IN_MEMORY:
        return Check(WARNING, f"{text}, so what is spilled still takes memory", fix)
    if scratch.file_system.startswith(_ON_A_NETWORK):
        return Check(WARNING, f"{text}, so all data between stages crosses the network", fix)
    if scratch.free_bytes < _LEAST_SCRATCH_BYTES:
        return Check(WARNING, f"{text}, which is little", fix)
    return Check(OK, text)


def _survival(scratch: str) -> Check:
    """Runs a job, one of whose two workers kills itself."""
    from mpilb.api import Job
    from mpilb.display import Display

    figures: Counter[str] = Counter()

    class Quiet(Display):
        def notice(self, text: str) -> None:
            if text.startswith("Compiling"):
                super().notice(text)

        def finished(self, summary: Mapping[str, Any]) -> None:
            figures["restarts"] = summary["restarts"]

    try:
        job = Job(workers=2, scratch=scratch or None, display=Quiet())
        job.run(job.generate(_die_once, 1))
    except MpilbError as error:
        return Check(PROBLEM, f"a small job failed: {error}", "see docs/installation.md.")
    if not figures["restarts"]:
        return Check(OK, "a job went on when one of its ranks was killed")
    fix = "none is needed for right answers. To avoid the restart, use Open MPI 5's own mpiexec."
    return Check(
        WARNING, "a rank's death ends all ranks, and the job restarts from its journal", fix
    )


def _die_once(split: int) -> dict[str, list[int]]:
    from mpilb.unit import current_unit

    if current_unit().run.attempt == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return {"split": [split]}

"""Three hosts on this machine: network namespaces, each with its own name and disk. Needs root."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
from pathlib import Path

NAMES = ["host0", "host1", "host2"]

ENTER = """#!/bin/sh
# Stands in for ssh: HOST COMMAND...
host=$1; shift
[ -e {folder}/$host.down ] && exit 255
exec ip netns exec {prefix}$host unshare --uts --mount sh -c "
    hostname $host
    mount --bind {folder}/$host {folder}/local
    mount --bind {folder}/hosts /etc/hosts
    mount -t tmpfs none /dev/shm
    exec \\"\\$@\\"" - "$@"
"""
AGENT = """#!/bin/sh
host=$1; shift
exec {folder}/enter $host sh -c "$*"
"""


def can_make_hosts():
    return os.geteuid() == 0 and shutil.which("ip") and shutil.which("unshare")


def ip(command):
    return subprocess.run(["ip", *command.split()], check=True, capture_output=True, text=True)


class Hosts:
    """Commands run on the first host. `local` is a different folder on each, and is its TMPDIR."""

    def __init__(self, folder):
        self.folder, self.local = Path(folder), Path(folder, "local")
        self._prefix = f"mpilb-{secrets.token_hex(3)}-"
        self.prefix = [str(self.folder / "enter"), NAMES[0]]
        self.env = {
            "MPILB_HOSTS": ",".join(NAMES),
            "MPILB_MPI_ARGS": f"--prtemca plm_ssh_agent {self.folder}/agent",
            "TMPDIR": str(self.local),
        }

    def __enter__(self):
        for name in (*NAMES, "local"):
            (self.folder / name).mkdir()
        for name, script in {"enter": ENTER, "agent": AGENT}.items():
            (self.folder / name).write_text(script.format(folder=self.folder, prefix=self._prefix))
            (self.folder / name).chmod(0o755)
        addresses = {name: f"10.77.0.{number + 1}" for number, name in enumerate(NAMES)}
        lines = [f"{address} {name}\n" for name, address in addresses.items()]
        (self.folder / "hosts").write_text("127.0.0.1 localhost\n" + "".join(lines))
        switch = self._prefix + "switch"
        ip(f"netns add {switch}")
        ip(f"-n {switch} link add hub up type bridge")
        for name, address in addresses.items():
            space = self._prefix + name
            ip(f"netns add {space}")
            ip(f"-n {switch} link add {name} up master hub type veth peer eth0 netns {space}")
            ip(f"-n {space} address add {address}/24 dev eth0")
            ip(f"-n {space} link set eth0 up")
            ip(f"-n {space} link set lo up")
        return self

    def __exit__(self, *_error):
        for name in (*NAMES, "switch"):
            self._kill(name)
            ip(f"netns delete {self._prefix}{name}")

    def lose(self, name, *, silently=False):
        """With its processes and its disk. A silent loss does not even close connections."""
        (self.folder / f"{name}.down").touch()
        if silently:
            ip(f"-n {self._prefix}switch link set {name} down")
        self._kill(name)
        self.wipe(name)

    def wipe(self, name):
        for path in (self.folder / name).iterdir():
            shutil.rmtree(path, ignore_errors=True)

    def _kill(self, name):
        for pid in ip(f"netns pids {self._prefix}{name}").stdout.split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)

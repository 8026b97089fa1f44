"""The real name space and block code on three make-believe hosts, beside a dictionary.

Hosts go away and come back, writers die at any call, calls are made twice, bytes flip and disks
are wiped. Never more than one replica of a block is harmed between two checks.
"""

import contextlib
import random
import shutil
import tempfile
from concurrent.futures import Future
from pathlib import Path
from unittest import mock

from mpilb.dfs import upkeep
from mpilb.dfs.blocks import Blocks
from mpilb.dfs.disk import Disk, host_of
from mpilb.dfs.namespace import Entry, NameSpace
from mpilb.errors import InputError

HOSTS = ["a", "b", "c"]
PATHS = ["/x", "/y", "/x0", "/d/x", "/d/e/y"]


class Killed(BaseException):
    pass


class Simulation:
    def __init__(self, seed, folder):
        self.rng = random.Random(seed)
        self.names = NameSpace(folder / "store", create=True)
        self.disks = {host: Disk(folder / host) for host in HOSTS}
        self.files = {}
        self.absent = None
        self.harmed = False
        self.calls_left = float("inf")

    def blocks(self):
        present = [host for host in HOSTS if host != self.absent]
        host = self.rng.choice(present)
        return Blocks(self.disks[host], host, present, self.ask)

    def ask(self, host, method, arguments):
        self.calls_left -= 1
        if self.calls_left < 0:
            raise Killed
        assert host != self.absent
        answer = Future()
        try:
            if method in ("write", "delete") and self.rng.random() < 0.1:
                getattr(self.disks[host], method)(*arguments)
            answer.set_result(getattr(self.disks[host], method)(*arguments))
        except OSError as error:
            answer.set_exception(error)
        return answer

    def run(self):
        actions = [self.put, self.put, self.remove, self.move, self.fsck, self.collect, self.harm]
        for _ in range(14):
            self.calls_left = self.rng.choice([float("inf")] * 3 + [self.rng.randrange(8)])
            with contextlib.suppress(Killed, InputError):
                self.rng.choice(actions)()
            self.calls_left = float("inf")
            self.check_contents()
        self.absent = None
        self.fsck()
        self.collect()
        self.check_tidy()

    def put(self):
        path, overwrite = self.rng.choice(PATHS), self.rng.random() < 0.7
        pieces = [self.rng.randbytes(9) for _ in range(self.rng.randrange(3))]
        blocks = tuple(self.blocks().write("0" * 16, [piece], 2) for piece in pieces)
        self.names.publish(path, [Entry(path, 0, 2, blocks)], overwrite=overwrite)
        assert overwrite or not self.under(path)
        self.forget(path)
        self.files[path] = b"".join(pieces)

    def remove(self):
        path = self.rng.choice([*PATHS, "/d"])
        self.names.remove(path, recursive=True)
        self.forget(path)

    def move(self):
        source, target = self.rng.choice([*PATHS, "/d"]), self.rng.choice([*PATHS, "/d"])
        there = self.names.find(target)
        self.names.move(source, target)
        target += f"/{Path(source).name}" if there else ""
        for path in self.under(source):
            assert target + path.removeprefix(source) not in self.files
            self.files[target + path.removeprefix(source)] = self.files.pop(path)

    def fsck(self):
        findings = [upkeep.mend(self.blocks(), block, 2) for block in self.all_blocks()]
        assert not any(finding.lost for finding in findings)
        self.names.set_replicas({each.block.id: each.block.replicas for each in findings})
        if self.rng.random() < 0.5:
            self.absent = None
        self.harmed = self.absent is not None

    def collect(self):
        blocks, named = self.blocks(), {block.id for block in self.all_blocks()}
        for host in blocks.hosts:
            upkeep.delete(blocks, host, upkeep.orphans(upkeep.inventory(blocks, host), named, ()))

    def harm(self):
        if self.harmed:
            return
        self.harmed, host = True, self.rng.choice(HOSTS)
        kind, replicas = self.rng.randrange(3), sorted(self.disks[host].root.glob("*/*"))
        if kind == 0:
            self.absent = host
        elif kind == 1:
            shutil.rmtree(self.disks[host].root, ignore_errors=True)
        for path in replicas if kind == 2 else ():
            if data := bytearray(path.read_bytes()):
                data[self.rng.randrange(len(data))] ^= 1
                path.write_bytes(data)

    def under(self, top):
        return [path for path in self.files if f"{path}/".startswith(f"{top}/")]

    def forget(self, top):
        for path in self.under(top):
            del self.files[path]

    def all_blocks(self):
        return [block for entry in self.names.walk() for block in entry.blocks or ()]

    def check_contents(self):
        blocks = self.blocks()
        blocks.files = {e.path: e.blocks for e in self.names.walk() if not e.is_folder}
        assert {path: blocks.open(path).read() for path in blocks.files} == self.files

    def check_tidy(self):
        blocks = self.all_blocks()
        stored = {name for disk in self.disks.values() for _, name in disk.inventory()}
        assert stored == {block.id for block in blocks}
        for block in blocks:
            assert len(set(map(host_of, block.replicas))) >= 2
            for folder in block.replicas:
                assert self.disks[host_of(folder)].is_sound(folder, *block[:3])


def simulate_store(seed):
    ids = random.Random(seed)
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        mock.patch("secrets.token_hex", lambda size: ids.randbytes(size).hex()),
    ):
        simulation = Simulation(seed, Path(folder))
        with simulation.names:
            simulation.run()

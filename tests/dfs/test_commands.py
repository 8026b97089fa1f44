import json
import random
import time

import psutil
import pytest

from hosts import Hosts, can_make_hosts
from support import alive, ranks_of, require, run, start, wait_until

TEXT = "".join(f"a{n % 7} b{n % 11}\n" for n in range(1_500_000))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPILB_STORE", str(tmp_path / "store"))
    (tmp_path / "b.dat").write_text(TEXT)
    return tmp_path


def succeed(*arguments, **options):
    result = run(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_each_command(folder):
    succeed("dfs", "mkdir", "/in")
    succeed("dfs", "put", "b.dat", "/in", "--block-size", "4MB", "--replicas", 2, "--workers", 1)
    succeed("dfs", "mv", "/in/b.dat", "dfs:/in/c.dat")
    assert succeed("dfs", "ls", "/in").split()[::4] == [str(len(TEXT)), "/in/c.dat"]
    assert "blocks: 3" in succeed("dfs", "stat", "/in/c.dat")
    assert succeed("dfs", "df").split()[0] == str(2 * len(TEXT))
    assert succeed("dfs", "cat", "/in/c.dat") == TEXT
    assert "3 blocks checked, 0 replicas restored" in succeed("dfs", "fsck")
    for refused in (["rm", "/in"], ["put", "b.dat", "/../x"], ["get", "/in/c.dat", "b.dat"]):
        assert run("dfs", *refused).returncode == 2
    succeed("dfs", "rm", "-r", "/in")
    assert not list(folder.glob("store/blocks/*/*"))


def test_a_killed_put_leaves_earlier_files_whole(folder):
    succeed("dfs", "put", "b.dat", "/b")
    (folder / "other").write_bytes(bytes(len(TEXT)))
    for seed in range(3):
        arguments = "dfs", "put", "other", "/b", "--overwrite", "--block-size", "20KB"
        before = set(folder.glob("store/blocks/*/*"))
        with start(*arguments, env={"TMPDIR": str(folder)}) as process:
            wait_until(lambda known=before: set(folder.glob("store/blocks/*/*")) - known)
            time.sleep(random.Random(seed).random() / 20)
            ranks = psutil.Process(process.pid).children(recursive=True)
            for victim in [process, *ranks_of(folder).values()][: 1 + 9 * (seed > 0)]:
                victim.kill()
        wait_until(lambda ranks=ranks: not alive(ranks))
        assert succeed("dfs", "cat", "/b") in (TEXT, "\0" * len(TEXT))
    succeed("dfs", "fsck")
    assert len(list(folder.glob("store/blocks/*/*"))) in (1, -(-len(TEXT) // 20_000))


def test_three_hosts_with_their_own_disks(folder):
    require(can_make_hosts(), "several hosts need root and iproute2")
    with Hosts(folder) as hosts:
        on = {"prefix": hosts.prefix, "env": hosts.env}
        succeed(
            "dfs", "put", "b.dat", "/b.dat", "--block-size", "1MB", "--blocks", hosts.local, **on
        )
        for line in succeed("dfs", "stat", "/b.dat").splitlines()[6:]:
            assert len({replica.split(".")[0] for replica in line.split()[2:]}) == 2

        hosts.wipe("host0")
        succeed("run", "wordcount", "dfs:/b.dat", "-o", "dfs:/n.csv", "--summary", "s.json", **on)
        assert json.loads((folder / "s.json").read_text())["output_rows"] == 18
        succeed("dfs", "fsck", **on)

        held = sorted(folder.glob("host2/*/*/*"))
        without = {"prefix": hosts.prefix, "env": hosts.env | {"MPILB_HOSTS": "host0:2,host1"}}
        assert "no worker: host2" in succeed("dfs", "fsck", **without)
        assert held
        assert sorted(folder.glob("host2/*/*/*")) == held

        hosts.wipe("host0")
        hosts.lose("host2")
        assert succeed("dfs", "cat", "/b.dat", **on) == TEXT
        assert '"a0",214286' in succeed("dfs", "cat", "/n.csv", **on)

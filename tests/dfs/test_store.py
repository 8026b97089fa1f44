import gzip
import random
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpilb import InputError, Job, JobError, Tables
from mpilb.api.store import Store
from mpilb.dfs.namespace import NameSpace, normal_path
from mpilb.jobs import mine

from store_simulation import simulate_store
from support import brute_force, itemsets_of

DATA = random.Random(0).randbytes(5_500_000)


@pytest.fixture
def store(cluster, tmp_path):
    (tmp_path / "data").write_bytes(DATA)
    with Store(tmp_path / "store", cluster, create=True) as opened:
        opened.put(tmp_path / "data", "/a/data", block_size="2500KB", replicas=2)
        yield opened


def replicas(store):
    return sorted(store.names.block_root.glob("*/*"), key=lambda path: (path.name, path))


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("first_seed", [0, 100, 200])
def test_simulated_schedules_lose_nothing(first_seed):
    for seed in range(first_seed, first_seed + 100):
        simulate_store(seed)


def test_a_file_can_be_read_from_any_place(store):
    rng = random.Random(0)
    with store.open("dfs:/a//data") as file:
        for _ in range(40):
            start, size = rng.randrange(len(DATA) + 9), rng.randrange(3_000_000)
            file.seek(start)
            assert file.read(size) == DATA[start : start + size]


def test_folders_and_empty_files_come_back(store, tmp_path):
    (tmp_path / "tree/sub/void").mkdir(parents=True)
    (tmp_path / "tree/sub/é *").write_text("x")
    (tmp_path / "tree/empty").touch()
    store.put(tmp_path / "tree", "/t")
    store.get("/t", tmp_path / "back")
    found = {
        str(p.relative_to(tmp_path / "back")): p.is_file() and p.read_text()
        for p in (tmp_path / "back").rglob("*")
    }
    assert found == {"sub": False, "sub/void": False, "sub/é *": "x", "empty": ""}


def test_a_folder_never_replaces_other_files(store, tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/at 9\u202fAM").touch()
    with pytest.raises(InputError, match="other files, such as /a/data"):
        store.put(tmp_path / "tree", "/a", overwrite=True)
    store.put(tmp_path / "tree", "/a/")
    assert [e.path for e in store.names.walk("/a")][1:] == [
        "/a/data",
        "/a/tree",
        "/a/tree/at 9\u202fAM",
    ]


@pytest.mark.parametrize("at", [0, 1_500_000, -1])
def test_a_flipped_byte_is_read_around_and_repaired(store, tmp_path, at):
    for victim in sorted(replicas(store), key=lambda path: -path.stat().st_size)[:2]:
        flip(victim, at)
        store.get("/a/data", tmp_path / "back", overwrite=True)
        assert (tmp_path / "back").read_bytes() == DATA
        store.fsck()
    flip(min(replicas(store), key=lambda path: (-path.stat().st_size, path.name, path)), at)
    assert store.fsck().replicas_written == 1
    assert store.fsck().replicas_written == 0


def test_a_deleted_folder_is_restored(store, tmp_path):
    before = replicas(store)
    shutil.rmtree(before[0].parent)
    assert not store.fsck().lost_files
    assert replicas(store) == before
    shutil.rmtree(before[1].parent)
    assert store.open("/a/data").read() == DATA


def test_with_every_replica_bad_the_read_fails_and_names_the_file(store, tmp_path):
    for path in replicas(store)[:2]:
        flip(path, 7)
    with pytest.raises(JobError, match="dfs:/a/data"):
        store.get("/a/data", tmp_path / "back")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "store"]
    assert store.fsck().lost_files == ["/a/data"]
    assert len(replicas(store)) == 6


def test_blocks_outlive_their_file_while_another_run_reads(store):
    with NameSpace(store.names.folder):
        store.names.remove("/a", recursive=True)
        assert store.collect_orphans() == 0
    assert store.collect_orphans() == 6
    assert not replicas(store)


def test_two_runs_at_once(clusters, tmp_path):
    def put(workers):
        (tmp_path / str(workers)).write_bytes(DATA[workers:])
        with Store(tmp_path / "store", clusters[workers], create=True) as store:
            for name in ("same", "same", workers):
                store.put(tmp_path / str(workers), f"/{name}", block_size="1MB", overwrite=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(put, [1, 2]))
    with Store(tmp_path / "store", clusters[5]) as store:
        assert [store.open(f"/{n}").read() for n in (1, 2)] == [DATA[1:], DATA[2:]]
        assert store.open("/same").read() in (DATA[1:], DATA[2:])


@given(st.text("./a\0\n", max_size=12))
def test_no_path_leaves_the_store(name):
    try:
        parts = normal_path(name).split("/")
    except InputError:
        parts = [""]
    assert parts[0] == ""
    assert not {".", ".."} & set(parts)


def test_a_store_of_a_later_format_is_left_alone(store):
    with sqlite3.connect(store.names.folder / "names.db") as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="has format 2"):
        NameSpace(store.names.folder, create=True)


@pytest.mark.parametrize("output", ["sets/", "sets.parquet", "sets.csv", "sets.arrow", "sets.h5"])
def test_jobs_read_and_write_the_store(store, cluster, tmp_path, output):
    baskets = [[str(n % 3), str(n % 5 + 3)] for n in range(3000)]
    text = "".join(" ".join(basket) + "\n" for basket in baskets[:1500]).encode()
    (tmp_path / "in").mkdir()
    (tmp_path / "in/one.dat").write_bytes(text)
    (tmp_path / "in/two.dat.gz").write_bytes(gzip.compress(text))
    store.put(tmp_path / "in", "/in", block_size=1001)
    options = {"cluster": cluster, "store": store.names.folder}
    mine("dfs:/in/*.dat*", min_count=1, output=f"dfs:/{output}", partitions=3, **options)
    with pytest.raises(InputError, match="--overwrite"):
        mine("dfs:/in", min_count=1, output=f"dfs:/{output}", **options)
    with pytest.raises(InputError, match="inside an input"):
        mine("dfs:/in", min_count=1, output=f"dfs:/in/{output}", **options)
    job = Job(**options)
    table = job.run(job.read(Tables(f"dfs:/{output}")))
    assert sorted(map(int, table["count"].to_pylist())) == sorted(brute_force(baskets, 1).values())
    if output == "sets.parquet":
        stored = pq.read_table(pa.py_buffer(store.open("/sets.parquet").read()))
        assert itemsets_of(stored) == brute_force(baskets, 1)
    assert not list(store.names.folder.glob("staging/*"))

"""Joins over `mpilb source` and over SQLite."""

import contextlib
import os
import signal
import sqlite3
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import flight

from mpilb import Cluster, InputError
from mpilb.display import Display
from mpilb.jobs import join

from link import Link
from support import require, rows_of, run, serving, sql_join

HOWS = ["inner", "left", "right", "full", "semi", "anti"]


def table(name, rows, seed):
    keys = np.random.default_rng(seed).integers(0, 60_000, rows)
    filler = pa.repeat("x" * 200, rows)  # so that there are several chunks
    return pa.table({"k": pa.array(keys, mask=keys % 97 == 0), name: range(rows), name * 2: filler})


LEFT, RIGHT = table("a", 70_000, 1), table("b", 50_000, 2)


def expected(how):
    return rows_of(sql_join(LEFT.drop("aa"), RIGHT.drop("bb"), ["k"], how))


def without_filler(joined):
    return rows_of(joined.select([name for name in joined.column_names if len(name) == 1]))


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    pq.write_table(LEFT, folder / "l.parquet", row_group_size=9000)
    pq.write_table(RIGHT, folder / "r.parquet", row_group_size=9000)
    with serving(folder / "l.parquet") as left, serving(folder / "r.parquet") as right:
        yield left, right


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("MPILB_TOKEN", "a secret")


def at(port):
    return f"flight://127.0.0.1:{getattr(port, 'port', port)}"


@pytest.mark.parametrize("how", HOWS)
def test_links_that_stall_and_drop_lose_and_double_nothing(clusters, ports, how):
    stalling = [(0.25, 20e6), (0.4, 0)]
    options = {"cluster": clusters[[1, 2, 5][HOWS.index(how) % 3]], "on": "k", "how": how}
    options |= (
        {"balance": "static"} if how == "left" else {"arrived_weight": 0} if how == "full" else {}
    )
    with (
        Link(ports[0], stalling, drops=[5e6, 11e6]) as left,
        Link(ports[1], stalling[::-1]) as right,
    ):
        assert without_filler(join(at(left), at(right), **options)) == expected(how)
    assert left.dropped == 2


def test_rows_are_joined_while_others_still_arrive(cluster, ports):
    class Watch(Display):
        overlapped = False

        def progress(self, stages):
            done = {stage.name: (stage.done, stage.total) for stage in stages}
            self.overlapped |= done["join"][0] > 0 and done["left"][0] < done["left"][1]

    with Link(ports[0], [(1, 8e6)]) as left:
        joined = join(at(left), RIGHT, on="k", cluster=cluster, display=(watch := Watch()))
    assert without_filler(joined) == expected("inner")
    assert watch.overlapped


def test_select_is_pushed_down_to_the_site(cluster, ports):
    with Link(ports[0]) as left:
        assert without_filler(
            join(at(left), RIGHT, on="k", select=["a", "b"], cluster=cluster)
        ) == expected("inner")
    assert left.sent_bytes < LEFT.nbytes / 5


def test_the_worker_that_reads_a_site_can_die(ports, tmp_path):
    with Cluster(3, scratch=tmp_path / "{rank}") as cluster:
        reader = cluster.workers(print)[0].pid
        with Link(ports[0], [(1, 10e6)], [9e6], lambda: os.kill(reader, signal.SIGKILL)) as left:
            joined = join(at(left), at(ports[1]), on="k", how="full", cluster=cluster)
    assert without_filler(joined) == expected("full")


def test_a_site_answers_only_with_its_token(cluster, ports, monkeypatch):
    with flight.connect(f"grpc://127.0.0.1:{ports[0]}") as client:
        with pytest.raises(flight.FlightUnauthenticatedError):
            list(client.do_action("describe"))
        options = flight.FlightCallOptions(headers=[(b"authorization", b"Bearer a secret")])
        with pytest.raises(flight.FlightServerError, match="makes no sense"):
            client.do_get(flight.Ticket(b"r.parquet"), options)
    monkeypatch.setenv("MPILB_TOKEN", "a guess")
    with pytest.raises(InputError, match="does not accept the token") as refusal:
        join(at(ports[0]), RIGHT, on="k", cluster=cluster)
    assert "guess" not in str(refusal.value)


@pytest.mark.parametrize(
    ("token", "host", "message"), [("", "127.0.0.1", "MPILB_TOKEN"), ("t", "0.0.0.0", "--tls-cert")]
)
def test_a_site_does_not_start_unprotected(tmp_path, token, host, message):
    pq.write_table(LEFT[:1], tmp_path / "t.parquet")
    result = run(
        "source", tmp_path / "t.parquet", "--listen", f"{host}:0", env={"MPILB_TOKEN": token}
    )
    assert result.returncode == 2
    assert message in result.stderr


def test_tls_and_a_csv_behind_a_site(cluster, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost"
    request += " -addext subjectAltName=DNS:localhost"
    with contextlib.suppress(FileNotFoundError):
        subprocess.run(
            [*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True
        )
    require(cert.exists(), "making a certificate needs openssl")
    (tmp_path / "l.csv").write_text("k,note\n" + '7.0,"a\nb"\n' * 200_000 + "8,c\n")
    with serving(tmp_path / "l.csv", "--tls-cert", cert, "--tls-key", key) as port:
        uri, right = f"flight+tls://localhost:{port}", pa.table({"k": [7]})
        assert rows_of(join(uri, right, on="k", tls_ca=cert, cluster=cluster)) == {
            ("7.0", "a\nb"): 200_000
        }
        with pytest.raises(InputError, match="cannot reach"):
            join(uri, right, on="k", cluster=cluster)


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "d b.db")) as db, db:
        db.execute('CREATE TABLE "odd ""name"";" (k, "late text", mixed, wide, void)')
        rows = [(n, None, n, 1, None) for n in range(40_000)] + [
            (40_000, "x", 0.5, 2**62 + 1, None)
        ]
        db.executemany('INSERT INTO "odd ""name"";" VALUES (?, ?, ?, ?, ?)', rows)
    return f"sqlite://{tmp_path}/d b.db"


def test_sqlite_columns_get_a_type_that_holds_every_cell(cluster, database):
    options = {"on": "k", "cluster": cluster}
    joined = join(database, pa.table({"k": [3, 40_000]}), left_table='odd "name";', **options)
    assert rows_of(joined).keys() == {(3, None, 3.0, 1, None), (40_000, "x", 0.5, 2**62 + 1, None)}
    with serving(database, "--query", "SELECT 3 AS k, 'y' AS y -- one row") as port:
        assert len(join(at(port), database, right_query="SELECT 3 AS k;", **options)) == 1


def test_sqlite_is_never_changed_or_created(cluster, database, tmp_path):
    with pytest.raises(InputError, match="no such table"):
        join(database, RIGHT, left_table='t"; DROP TABLE x; --', on="k", cluster=cluster)
    with pytest.raises(InputError, match="does not exist"):
        join(f"sqlite://{tmp_path}/typo.db", RIGHT, left_table="t", on="k", cluster=cluster)
    with pytest.raises(InputError, match="replace an input"):
        join(
            database,
            RIGHT,
            left_query="SELECT 1 k",
            on="k",
            summary=tmp_path / "d b.db",
            cluster=cluster,
        )
    assert os.listdir(tmp_path) == ["d b.db"]

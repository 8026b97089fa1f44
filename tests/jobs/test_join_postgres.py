import datetime as dt
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest

from mpilb import InputError, JobError
from mpilb.jobs import join

import postgres
from link import Link
from support import require, rows_of, run

ID = uuid.UUID(int=0xABCDEF << 90)
NOON = dt.datetime(2020, 1, 1, 12, tzinfo=dt.UTC)
ROWS = 600_000


@pytest.fixture(scope="module")
def server():
    require(postgres.BIN, "PostgreSQL's server is not installed")
    with postgres.running() as started:
        started.execute(f"""
            CREATE SCHEMA "Sales Dept";
            CREATE DOMAIN age AS int;
            CREATE TABLE "Sales Dept"."Order ""Lines"";" (
                "any scale" numeric, price numeric(9, 2), at timestamptz, "Name" text, id uuid,
                code char(5), cost money, years age, tags int[], doc jsonb);
            INSERT INTO "Sales Dept"."Order ""Lines"";" VALUES
                (1.500, 2.50, '2020-01-01 21:00+09', 'é', '{ID}', 'ab', 3.25, 7, '{{1,2}}', '[1]'),
                (NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
            CREATE TABLE big AS SELECT n AS k, 1 AS version FROM generate_series(1, {ROWS}) AS n;
        """)
        yield started


@pytest.mark.parametrize(
    ("column", "keys"),
    [
        ("any scale", pa.array([Decimal("1.5"), None])),
        ("price", pa.array([Decimal("2.5"), None])),
        ("cost", pa.array([Decimal("3.250"), None])),
        ("at", pa.array([NOON, None], pa.timestamp("ms", "America/Lima"))),
        ("name", pa.array(["é", None])),
        ("id", pa.array([str(ID), None])),
        ("id", pa.array([ID.bytes, None], pa.uuid())),
        ("id", pa.array([str(ID).upper(), None])),
        ("code", pa.array(["ab   ", None])),
        ("code", pa.array(["ab", None])),
        ("years", pa.array([7.0, None])),
    ],
)
def test_keys_match_by_value_and_null_matches_nothing(cluster, server, column, keys):
    options = {"left_table": 'Sales Dept.Order "Lines";', "left_on": column, "right_on": "k"}
    joined = join(
        server.uri(), pa.table({"k": keys}), select=["tags", "doc"], cluster=cluster, **options
    )
    assert joined.select(["tags", "doc"]).to_pylist() == [{"tags": [1, 2], "doc": "[1]"}]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("'infinity'::timestamptz", "infinite time in column v"),
        ("'-infinity'::date", "infinite time in column v"),
        ("ARRAY[[1], [2]]", "array of arrays in column v"),
        ("'NaN'::numeric", "column 'v'"),
        ("1 / (k - 1)", "division by zero"),
    ],
)
def test_what_arrow_cannot_hold_is_refused(cluster, server, value, message):
    query = f"SELECT k, CASE WHEN k = 1 THEN {value} END AS v FROM big WHERE k < 3"
    with pytest.raises(InputError, match=message):
        join(server.uri(), pa.table({"k": [1]}), left_query=query, on="k", cluster=cluster)


def test_names_stay_names_and_nothing_is_written(cluster, server):
    options = {"on": "k", "cluster": cluster}
    with pytest.raises(InputError, match="has no table"):
        join(server.uri(), pa.table({"k": [1]}), left_table="big; DROP TABLE big", **options)
    with pytest.raises(InputError, match="read-only"):
        join(
            server.uri(), pa.table({"k": [1]}), left_query="SELECT k FROM big FOR UPDATE", **options
        )
    both = {"left_table": "BIG", "right_query": "SELECT k FROM big WHERE k > 10;"}
    assert len(join(server.uri(), server.uri(), how="anti", **both, **options)) == 10


def test_a_broken_read_starts_again_and_is_never_mixed_with_the_next(cluster, server, capsys):
    def change():
        server.execute("UPDATE big SET version = version + 1; DELETE FROM big WHERE k = 5")

    right = pa.table({"k": range(1, ROWS + 1)})
    with Link(server.port, [(1, 8e6)], drops=[7e6], on_drop=change) as link:
        joined = join(server.uri(link.port), right, left_table="big", on="k", cluster=cluster)
    assert rows_of(joined) == {(k, 2): 1 for k in range(1, ROWS + 1) if k != 5}
    assert "Starting again" in capsys.readouterr().err
    with Link(server.port, drops=[1e6, 2e6, 3e6]) as link, pytest.raises(JobError):
        join(server.uri(link.port), right, left_table="big", on="k", cluster=cluster)
    assert link.dropped == 3


def test_the_password_may_come_from_the_environment(cluster, server, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", postgres.PASSWORD)
    with monkeypatch.context() as patch:
        patch.setenv("PGDATABASE", "template1")
        uri, query = server.uri().removesuffix("/postgres"), "SELECT current_database() AS k"
        assert join(uri, pa.table({"k": ["template1"]}), left_query=query, on="k", cluster=cluster)
    assert (
        len(
            join(
                server.uri(password=""),
                pa.table({"k": [1]}),
                left_table="big",
                on="k",
                cluster=cluster,
            )
        )
        == 1
    )


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://analyst:s3cret-wrong@127.0.0.1:{port}/postgres",
        "postgresql://analyst:s3cret%zz/#?@127.0.0.1:{port}/postgres?nonsense=1",
        "postgresql://analyst:s3cret@[::1/postgres",
        "postgresql://analyst:s3cret/postgres",
        "postgresql://127.0.0.1:{port}/postgres?user=analyst&password=s3cret@wrong",
        "postgresql:/analyst:s3cret@127.0.0.1/db",
        "host=127.0.0.1 password=s3cret",
        "mysql://analyst:s3cret@127.0.0.1/db",
    ],
)
def test_no_error_shows_the_password(cluster, server, uri):
    with pytest.raises(InputError) as refusal:
        join(
            uri.format(port=server.port),
            pa.table({"k": [1]}),
            left_table="big",
            on="k",
            cluster=cluster,
        )
    assert "s3cret" not in str(refusal.value)
    assert "wrong" not in str(refusal.value)


def test_no_file_or_log_of_a_run_shows_the_password(server, tmp_path):
    sides = server.uri(), server.uri(), "--left-table", "big", "--right-query", "SELECT 1 AS k"
    result = run(
        "join", *sides, "--on", "k", "-o", tmp_path / "j.csv", "--summary", tmp_path / "s.json"
    )
    assert result.returncode == 0, result.stderr
    assert "s3cret" not in result.stderr + "".join(path.read_text() for path in tmp_path.iterdir())

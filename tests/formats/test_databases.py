import sqlite3
import threading
from urllib.parse import parse_qsl, urlsplit

import pytest

from mpilb import InputError
from mpilb.formats.database import Database
from mpilb.formats.postgres import Postgres
from mpilb.formats.sqlite import Sqlite


@pytest.fixture
def settings_of(monkeypatch):
    """What libpq would be given, with no server to connect to."""
    monkeypatch.setattr(Database, "__init__", lambda *_: None)
    for name, value in {"PGHOST": "dev", "PGPORT": "7", "PGCONNECT_TIMEOUT": "3"}.items():
        monkeypatch.setenv(name, value)
    return lambda uri: dict(parse_qsl(urlsplit(Postgres(uri)._uri).query))


def test_the_environment_ranks_below_the_uri_and_a_service(settings_of):
    assert settings_of("postgresql://[::1]/shop").items() >= {
        ("port", "7"),
        ("connect_timeout", "3"),
    }
    assert "host" not in settings_of("postgresql://prod/shop")
    assert not {"host", "port"} & settings_of("postgresql://?service=prod").keys()


def test_an_ambiguous_uri_is_refused_without_its_password(settings_of):
    with pytest.raises(InputError, match="%40") as raised:
        settings_of("postgresql://host?password=hun@ter2")
    assert "ter2" not in str(raised.value)


def test_sqlite_waits_for_a_writer_and_refuses_what_is_not_text(tmp_path):
    writer = sqlite3.connect(tmp_path / "a.db", check_same_thread=False)
    writer.executescript("CREATE TABLE t (a); INSERT INTO t VALUES ('x'); BEGIN EXCLUSIVE")
    threading.Timer(0.3, writer.commit).start()
    uri = f"sqlite://{tmp_path}/a.db"
    assert [batch.to_pydict() for batch in Sqlite(uri, "t").batches()] == [{"a": ["x"]}]
    with pytest.raises(InputError, match="UTF8"):
        list(Sqlite(uri, query="SELECT CAST(x'ff' AS TEXT) AS a").batches())

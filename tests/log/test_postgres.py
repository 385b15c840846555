"""The log connects as libpq does, and neither a lock nor a silent server holds it for ever."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

import breakeven
from breakeven.errors import InputError, UnavailableError
from breakeven.log.storage import migrate
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.log.storage.entries import Entry
from support.first_log import first_log
from support.postgres import PASSWORD, running_postgres
from support.processes import cli, free_port
from support.traffic import ROW, client_of, eventually, lost, predictions

pytestmark = pytest.mark.slow


def entry(decision_id):
    return Entry(decision_id, 0.0, "loans", 1, None, None, "good", "{}", "{}")


def purge(location):
    return cli("purge", "--log", location, "--before", "1d")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3cret@127.0.0.1:{port}/log",
        "postgresql://me:p@s3cret@127.0.0.1:{port}/log",
        "postgresql://me:p@%2Fs3cret/word@127.0.0.1:{port}/log",
        "postgresql://me:s3cret%zz@127.0.0.1:{port}/log",
        "postgresql://me:s3cret%ff@127.0.0.1:{port}/log",
        "postgresql://me:s3cret@[::1/log",
        "postgresql:/me:s3cret@127.0.0.1:{port}/log",
        "postgresql://127.0.0.1:s3cret/log",
        "postgresql://me@127.0.0.1:{port}/log?password=s3cret",
        "postgresql://me@127.0.0.1:{port}/log?password=a&s3cret=b",
        "postgresql://127.0.0.1?password=a@%2Fs3cret",
        "mysql://me:s3cret@127.0.0.1:{port}/log",
        "host=127.0.0.1 port={port} password=s3cret",
        "host=127.0.0.1 port={port} password = a s3cret",
    ],
)
def test_no_message_holds_the_password(url):
    result = purge(url.format(port=free_port()))
    assert result.status in (1, 2)
    assert "s3cret" not in result.err


def test_a_wrong_password_or_a_server_without_tls_is_named(postgres):
    url = postgres.new_database()
    assert "authentication failed" in purge(url.replace(PASSWORD, "x")).err
    assert "SSL" in purge(f"{url}?sslmode=require").err
    assert purge(f"{url}?sslmode=disable").status == 0


def test_a_password_from_the_environment_a_socket_and_any_parameter(postgres, monkeypatch):
    url = postgres.new_database()
    bare, name = url.replace(f":{PASSWORD}", ""), url.rpartition("/")[2]
    assert "no password supplied" in purge(bare).err
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    for location in (
        f"{bare}?target_session_attrs=read-write&application_name=me@home",
        f"postgresql:///{name}?host={postgres.folder}&port={postgres.port}&user=breakeven",
        f"postgres://breakeven@127.0.0.1:{free_port()},127.0.0.1:{postgres.port}/{name}",
        f"host={postgres.folder} port={postgres.port} user=breakeven dbname={name}",
    ):
        assert purge(location).out.startswith("Deleted 0")


def test_a_certificate_is_checked_as_libpq_does(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with running_postgres() as server:
        with server.down():
            root = server.use_tls()
        url = server.new_database()
        monkeypatch.setenv("SSL_CERT_FILE", str(root))
        assert "root certificate" in purge(f"{url}?sslmode=verify-ca").err
        assert purge(f"{url}?sslmode=verify-ca&sslrootcert={root}&channel_binding=require").status == 0
        assert "does not match" in purge(f"{url}?sslmode=verify-full&sslrootcert={root}").err
        assert "channel binding" in purge(f"{url}?sslmode=disable&channel_binding=require").err


def test_the_server_cancels_an_append_to_a_locked_table(postgres):
    with closing(DecisionLog(url := postgres.new_database(), create=True, timeout=0.3)) as log:
        with psycopg.connect(url) as holder, psycopg.connect(url, autocommit=True) as watcher:
            holder.execute("LOCK TABLE decisions")
            for name in "abc":
                with pytest.raises(UnavailableError):
                    log.append([entry(name)])
            eventually(lambda: not watcher.execute("SELECT FROM pg_locks WHERE NOT granted").fetchall(), 10)
            assert "statement timeout" in (postgres.folder / "server.log").read_text()
        eventually(lambda: appended(log, "d"))
    assert lost(url, list("abcd")) == set("abc")


def appended(log, decision_id):
    try:
        log.append([entry(decision_id)])
    except UnavailableError:
        return False
    return True


def test_a_server_that_stops_answering_is_given_up_on(postgres):
    with closing(DecisionLog(url := postgres.new_database(), create=True, timeout=0.5)) as log:
        eventually(lambda: appended(log, "a"))
        with ThreadPoolExecutor(1) as writer, postgres.frozen():
            # First on the connection that is open, and then on a new one.
            for name in "bc":
                with pytest.raises(UnavailableError, match=r"gave up after 0\.5 seconds"):
                    writer.submit(log.append, [entry(name)]).result(30)
        eventually(lambda: appended(log, "d"))
        # The connection that was given up on is made after all, and then closed.
        log._appends._connectors.shutdown()
    assert lost(url, list("abcd")) == set("bc")


def test_a_restart_between_two_appends_fails_neither(postgres):
    with closing(DecisionLog(url := postgres.new_database(), create=True)) as log:
        log.append([entry("a")])
        with postgres.down():
            pass
        log.append([entry("b")])
    assert not lost(url, ["a", "b"])


def test_a_crash_loses_nothing_where_commits_are_asynchronous_by_default(postgres):
    with psycopg.connect(url := postgres.new_database(), autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET synchronous_commit = off")
    ids = [f"d{number}" for number in range(100)]
    with closing(DecisionLog(url, create=True)) as log:
        for decision_id in ids:
            log.append([entry(decision_id)])
        with postgres.down():
            pass
    assert not lost(url, ids)


@pytest.mark.parametrize(("default", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_commits_are_made_synchronous_and_never_less_so(postgres, default, used):
    url = f"{postgres.new_database()}?options=-csynchronous_commit%3D{default}"
    with closing(DecisionLog(url)) as log, log.reading() as connection:
        assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == used


def test_a_server_refuses_a_database_that_a_crash_would_empty_or_damage(postgres):
    DecisionLog(url := postgres.new_database(), create=True)
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute("ALTER TABLE answers SET UNLOGGED")
        with pytest.raises(InputError, match=r"unlogged.*answers.*SET LOGGED"):
            DecisionLog(url, create=True)
    with postgres.set_to("fsync", "off"), pytest.raises(InputError, match="fsync = on"):
        DecisionLog(postgres.new_database(), create=True)


def test_a_role_that_may_not_read_the_secrets_can_read_the_log(postgres, registry):
    with client_of(registry, log=(url := postgres.new_database())) as client:
        predictions(client, [ROW])
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE analyst LOGIN PASSWORD '{PASSWORD}'")
        admin.execute("GRANT SELECT ON decisions, outcomes, breakeven_migrations TO analyst")
    assert breakeven.live(url.replace("//breakeven:", "//analyst:"), registry=registry)["decisions"] == 1


def test_a_migration_that_waits_for_a_reader_lets_running_servers_write(postgres, monkeypatch):
    first_log(url := postgres.new_database())
    with ThreadPoolExecutor(1) as pool, psycopg.connect(url, autocommit=True) as server:
        with psycopg.connect(url) as reader:
            reader.execute("SELECT FROM outcomes")
            with monkeypatch.context() as patch:
                patch.setattr(migrate, "RETRY_SECONDS", 0.1)
                assert "keeps a transaction open" in purge(url).err
            upgrade = pool.submit(DecisionLog, url)
            eventually(lambda: server.execute("SELECT FROM pg_locks WHERE NOT granted").fetchall())
            server.execute("SET statement_timeout = '5s'")
            server.execute("INSERT INTO decisions VALUES ('a', 0, 'loans', 1, NULL, 'good', '{}', '{}')")
            assert not upgrade.done()
        upgrade.result(30)
    assert not lost(url, ["a"])


@pytest.mark.skipif(sys.platform != "linux", reason="the option has another name elsewhere")
@pytest.mark.parametrize(("query", "seconds"), [("", 30), ("?keepalives_idle=7", 7)])
def test_an_idle_connection_is_kept_alive(postgres, query, seconds):
    with (
        closing(DecisionLog(postgres.new_database() + query)) as log,
        log.reading() as connection,
        socket.fromfd(connection.connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as line,
    ):
        assert line.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert line.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == seconds


def test_a_database_holds_any_text_or_is_refused_at_start(postgres, registry):
    with pytest.raises(InputError, match=r"LATIN1.*UTF8"):
        DecisionLog(postgres.new_database("LATIN1"), create=True)
    with client_of(registry, log=postgres.new_database("SQL_ASCII")) as client:
        predictions(client, [ROW | {"id": "Łódź", "shop": "Łódź"}])
        [found] = client.get("/decisions", params={"id": "Łódź"}).json()["decisions"]
    assert (found["id"], found["inputs"]["shop"]) == ("Łódź", "Łódź")


@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
def test_first_starts_at_once_succeed_whatever_the_default_isolation(postgres, isolation):
    with psycopg.connect(url := postgres.new_database(), autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET default_transaction_isolation = '{isolation}'")
        # All four have looked at the empty database before any of them may migrate it.
        admin.execute("SELECT pg_advisory_lock(7093858233)")
        with ThreadPoolExecutor(4) as pool:
            starts = [pool.submit(DecisionLog, url, create=True) for _ in range(4)]
            eventually(lambda: len(admin.execute("SELECT FROM pg_locks WHERE NOT granted").fetchall()) == 4)
            admin.execute("SELECT pg_advisory_unlock_all()")
        assert [start.exception() for start in starts] == [None] * 4

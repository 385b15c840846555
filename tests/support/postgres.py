"""A real PostgreSQL server on loopback, from the system's packages."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil
import psycopg
import pytest

from support.processes import free_port

PASSWORD = "hunter2-of-the-tests"


def programs():
    """The folder that holds initdb and pg_ctl, which Debian keeps off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    found = shutil.which("initdb", path=os.pathsep.join([*map(str, debian), os.environ.get("PATH", "")]))
    return found and Path(found).parent


class Postgres:
    def __init__(self, folder):
        self.port, self.folder, self._numbers = free_port(), folder, count()
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        (folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "-U", "breakeven", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync")

    def start(self, settings=""):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} {settings}"
        self._run("pg_ctl", "start", "-w", "-l", "server.log", "-o", options)

    def crash(self):
        """Stop without a checkpoint, so that the next start has to recover."""
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    @contextmanager
    def down(self):
        self.crash()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def set_to(self, name, value):
        """Restart with a setting that no session can change, and again without it."""
        with self.down():
            self.start(f"-c {name}={value}")
            try:
                yield
            finally:
                self.crash()

    @contextmanager
    def frozen(self):
        """Its processes are stopped, so the kernel takes connections and bytes that nothing answers."""
        first = psutil.Process(int((self.folder / "data" / "postmaster.pid").read_text().split()[0]))
        with ExitStack() as stack:
            for process in (first, *first.children()):
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
                    stack.callback(process.resume)
            yield

    def use_tls(self):
        """From the next start. Returns the certificate, which is its own root and names only localhost."""
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout data/server.key -out data/server.crt"
        subprocess.run(["openssl", *request.split()], cwd=self.folder, user=self._user, check=True, capture_output=True)
        with (self.folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write("ssl = on\n")
        return self.folder / "data" / "server.crt"

    def new_database(self, encoding="UTF8"):
        server, name = f"postgresql://breakeven:{PASSWORD}@127.0.0.1:{self.port}", f"log{next(self._numbers)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING {encoding} LOCALE 'C'")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [programs() / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def running_postgres():
    if not programs():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL's server is not installed")
    with tempfile.TemporaryDirectory(prefix="breakeven-postgres-") as folder:
        server = Postgres(Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.crash()

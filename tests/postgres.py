"""A real PostgreSQL server in a temporary folder, on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

PASSWORD = "s3cret/p@ss word"
BIN = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


class Server:
    def __init__(self, port):
        self.port = port

    def uri(self, port=None, password=PASSWORD):
        secret = f":{quote(password, safe='')}" if password else ""
        return f"postgresql://analyst{secret}@127.0.0.1:{port or self.port}/postgres"

    def execute(self, script):
        command = [BIN / "psql", "-qX", "-v", "ON_ERROR_STOP=1", self.uri()]
        subprocess.run(command, input=script, text=True, check=True)


@contextlib.contextmanager
def running():
    """initdb refuses to run as root."""
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as free:
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)
        port = free.getsockname()[1]
        free.close()

        def call(program, *arguments):
            command = [BIN / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        call(
            "initdb",
            "-U",
            "analyst",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "-N",
        )
        settings = f"-p {port} -h 127.0.0.1 -k {folder} -F"
        call("pg_ctl", "-w", "-l", f"{folder}/log", "-o", settings, "start")
        try:
            yield Server(port)
        finally:
            call("pg_ctl", "-m", "immediate", "stop")

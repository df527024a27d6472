"""A PgBouncer in front of the test Postgres server."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.support.server import find_free_port
from tests.support.waiting import wait_until


@contextmanager
def run_pgbouncer(database_url, pool_mode):
    """Yields the URL of the same database through PgBouncer."""
    program = shutil.which("pgbouncer")
    if program is None and not os.environ.get("CI"):
        pytest.skip("pgbouncer is not on the PATH")
    url, port = sa.make_url(database_url), find_free_port()
    password = f"password={url.password}" if url.password else ""
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory, "pgbouncer.ini")
        config.write_text(f"""
[databases]
* = host={url.host} port={url.port or 5432} user={url.username} {password}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = {pool_mode}
; Consecutive transactions of a client then run in different sessions.
server_round_robin = 1
""")
        user = ["--user", "postgres"] if os.geteuid() == 0 else []  # it refuses to run as root
        with subprocess.Popen([program, "--quiet", *user, config]) as process:
            try:
                wait_until(lambda: is_listening(port), 20)
                yield url.set(host="127.0.0.1", port=port).render_as_string(hide_password=False)
            finally:
                process.kill()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0

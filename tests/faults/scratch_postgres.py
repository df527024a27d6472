"""A Postgres server that a test may stop."""

import os
import shutil
import subprocess
import tempfile

from tests.support.server import find_free_port


class ScratchPostgres:
    def __enter__(self):
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        self._directory, self._port = tempfile.mkdtemp(), find_free_port()
        if self._user:
            shutil.chown(self._directory, self._user)
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()
        return self

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k {self._directory} -c fsync=off"
        self._run("pg_ctl", "-o", options, "-l", f"{self._directory}/log", "-w", "start")

    def stop(self):
        self._run("pg_ctl", "-m", "immediate", "stop")

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._directory)

    def _run(self, program, *arguments):
        command = [shutil.which(program), "-D", self._directory, *arguments]
        subprocess.run(command, user=self._user, cwd="/", check=True, stdout=subprocess.DEVNULL)

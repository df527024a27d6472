"""Runs a real server in subprocesses, for tests and benchmarks."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

import httpx
import polars as pl

SOURCE_DIRECTORY = Path(__file__).parents[2] / "service"
TableSource = pl.DataFrame | bytes | str | Path | BinaryIO


class Api(httpx.Client):
    """An HTTP client with helpers to upload, train and predict."""

    def upload(self, data: TableSource, name: str = "", **options) -> str:
        if isinstance(data, Path):
            name, data = name or data.name, data.read_bytes()
        content = data.write_csv() if isinstance(data, pl.DataFrame) else data
        params = {"name": name or "table.csv", **options}
        return self.expect_success(self.post("/v1/datasets", params=params, content=content))["id"]

    def run_job(self, **request) -> dict[str, Any]:
        """Submit a job and return it when it finishes, whatever its status."""
        return self.wait_for_job(self.expect_success(self.post("/v1/jobs", json=request))["id"])

    def wait_for_job(self, job: str, timeout: float = 250) -> dict[str, Any]:
        return self.expect_success(self.get(f"/v1/jobs/{job}", params={"wait": timeout}))

    def train(self, model: str, data: TableSource, **request) -> dict:
        job = self.run_job(model=model, dataset=self.upload(data), **request)
        assert job["status"] == "succeeded", job
        return job

    def predict(self, model: str, rows: list[dict], **params) -> list[dict[str, Any]]:
        response = self.post(f"/v1/models/{model}/predict", json={"rows": rows}, params=params)
        return self.expect_success(response)["predictions"]

    @staticmethod
    def expect_success(response: httpx.Response) -> Any:
        assert response.is_success, f"{response.status_code} {response.text}"
        return response.json() if response.content else None


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Process:
    """Runs `neurode ARGUMENTS` in a new process group, with `settings` as NEURODE_ variables."""

    def __init__(self, arguments: list[str], log: Path, prefix: list[str] = (), **settings) -> None:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("NEURODE_") or name == "NEURODE_CACHE_DIR"
        }
        overrides = {f"NEURODE_{name.upper()}": str(value) for name, value in settings.items()}
        self.environment = inherited | overrides | {"PYTHONPATH": str(SOURCE_DIRECTORY)}
        self.command = [*prefix, sys.executable, "-m", "neurode", *arguments]
        self.log = log
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, env=self.environment, stdout=log, stderr=log, start_new_session=True
            )

    def signal_group(self, signal_number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal_number)

    def kill(self) -> None:
        self.signal_group(signal.SIGKILL)
        self.process.wait()

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait(60)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


class Server(Process):
    """Usage: `with Server(directory) as server: server.api.get(...)`. The database is SQLite in
    `directory` unless `database_url` is given. `prefix` is a wrapper command, such as taskset."""

    def __init__(
        self, directory: Path, *, workers: int = 1, trainers: int = 1, prefix=(), **settings
    ) -> None:
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings = {"database_url": f"sqlite:///{directory / 'neurode.db'}"} | settings
        self.api = self.create_client(settings.get("admin_key"))
        self._process_counts = {"api": workers, "trainer": trainers}
        count_options = ["--workers", str(workers), "--trainers", str(trainers)]
        arguments = ["serve", "--port", str(self.port), *count_options]
        super().__init__(arguments, directory / f"server-{self.port}.log", prefix, **self.settings)

    def create_client(self, key: str | None) -> Api:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return Api(base_url=self.url, headers=headers, timeout=900, trust_env=False, verify=False)

    def get_child_pids(self, role: str) -> list[int]:
        """Return the pids of the current processes with `role`: `api` or `trainer`."""
        lines = [json.loads(line) for line in self.log.read_text().splitlines() if '"pid"' in line]
        pids = [line["pid"] for line in lines if line["role"] == role]
        return pids[len(pids) - self._process_counts[role] :]

    def start(self) -> None:
        super().start()
        deadline = time.monotonic() + 240
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if self.api.get("/health/ready", timeout=5).is_success:
                    return
            time.sleep(0.05)
        self.kill()
        raise RuntimeError(f"The server did not start:\n{self.log.read_text()}")

    def __exit__(self, *_: object) -> None:
        self.api.close()
        self.kill()

"""Load generation: the server and wrk are pinned to separate cores. Requires Linux."""

import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import polars as pl

KEY = "benchmark"
SERVER_CORE, CLIENT_CORE = (["taskset", "-c", str(c)] for c in sorted(os.sched_getaffinity(0))[:2])


def generate_numeric_table(
    rows: int, columns: int, classes: int = 2, seed: int = 0
) -> pl.DataFrame:
    """Columns x0, x1, ... and a label `y` that depends on them."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)).round(4)
    weights = np.random.default_rng(0).normal(size=(columns, classes))
    labels = (np.tanh(x) @ weights + rng.normal(size=(rows, classes))).argmax(axis=1)
    frame = pl.DataFrame(x, schema=[f"x{i}" for i in range(columns)])
    return frame.with_columns(y="c" + pl.Series(labels).cast(pl.String))


def measure_request_rate(
    url: str,
    body: bytes | list[bytes],
    directory: Path,
    seconds: int = 2,
    connections: int = 16,
    runs: int = 2,
) -> float:
    """Return the best requests per second of `runs` runs. A list of single-line bodies is sent
    round-robin."""
    bodies = body if isinstance(body, list) else [body]
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
    httpx.post(
        url, content=bodies[0], headers=headers, timeout=120, trust_env=False
    ).raise_for_status()
    (directory / "body").write_bytes(b"\n".join(bodies))
    script = directory / "post.lua"
    script.write_text(f"""
        local requests, index = {{}}, 0
        function init()
          for line in io.lines("{directory}/body") do
            table.insert(requests, wrk.format("POST", nil, nil, line))
          end
        end
        function request()
          index = index % #requests + 1
          return requests[index]
        end
    """)
    header_options = [f"--header={name}: {value}" for name, value in headers.items()]
    command = [
        *CLIENT_CORE,
        "wrk",
        "-t1",
        f"-c{connections}",
        f"-d{seconds}s",
        "-s",
        script,
        *header_options,
        url,
    ]
    rates = []
    for _ in range(runs):
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert "Non-2xx" not in report, report
        rates.append(float(re.search(r"Requests/sec:\s*(\S+)", report)[1]))
    return max(rates)


@contextmanager
def run_peer(command: list[str], ready_url: str, **environment: str) -> Iterator[None]:
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [*SERVER_CORE, *command], env=os.environ | environment, **streams
    ) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    if httpx.get(ready_url, trust_env=False).is_success:
                        break
                time.sleep(0.2)
            assert process.poll() is None, f"{command} did not start"
            yield
        finally:
            process.kill()

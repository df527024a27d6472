"""Predictions a second beside FastAPI with LightGBM, FastAPI with ONNX Runtime, and MLServer."""

import json
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks import peer_apps
from benchmarks.common import create_parser, print_table
from benchmarks.load import KEY, SERVER_CORE, generate_numeric_table, measure_request_rate, run_peer
from tests.support.server import Server, find_free_port

MLSERVER = Path(__file__).parents[1] / ".venv-mlserver" / "bin"
PLAIN = {"hidden": [64, 64], "epochs": 5}
LIGHTGBM, ONNX, MLSERVER_NAME = "FastAPI + LightGBM", "FastAPI + ONNX Runtime", "MLServer"
FIT_FOR_MLSERVER = """
import joblib, numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
x = np.random.default_rng(0).normal(size=(200, 30))
model = make_pipeline(StandardScaler(), MLPClassifier((64, 64), max_iter=5))
joblib.dump(model.fit(x, x[:, 0] > 0), "model.joblib")
"""


@dataclass(frozen=True)
class Case:
    title: str
    goal: int
    path: str
    bodies: list[bytes]
    peer: str
    peer_path: str = "/predict"
    peer_bodies: list[bytes] | None = None
    """By default, `bodies`."""
    connections: int = 16
    is_logged: bool = False


def generate_credit_table(row_count: int = 6000) -> pl.DataFrame:
    """A target `BAD`, ten numbers and two categories. Every input but `LOAN` has gaps."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(row_count, 1)) + rng.normal(size=(10, row_count)).T
    scales = {"LOAN": 16e3, "MORTDUE": 65e3, "VALUE": 9e4, "YOJ": 7, "DEROG": 0.3}
    scales |= {"DELINQ": 0.4, "CLAGE": 170, "NINQ": 1, "CLNO": 20, "DEBTINC": 33}
    columns = {
        name: (scale * np.exp(factor / 3)).round(7 if name in ("CLAGE", "DEBTINC") else 0)
        for (name, scale), factor in zip(scales.items(), factors.T, strict=True)
    }
    columns["REASON"] = rng.choice(["DebtCon", "HomeImp"], row_count)
    columns["JOB"] = rng.choice(["Other", "ProfExe", "Office", "Mgr", "Self", "Sales"], row_count)
    risks = np.tanh(factors) @ rng.normal(size=10) + factors[:, 4] * factors[:, 9] / 2
    risks += (columns["JOB"] == "Self") + rng.logistic(size=row_count)
    gaps = (
        pl.when(pl.Series(rng.random(row_count) > 0.08)).then(name) for name in list(columns)[1:]
    )
    is_bad = (risks > np.quantile(risks, 0.8)).astype(int)
    return pl.DataFrame({"BAD": is_bad} | columns).with_columns(gaps)


def encode_rows(rows: list[dict]) -> bytes:
    return json.dumps({"rows": rows}).encode()


def build_rows_body(count: int) -> bytes:
    return encode_rows(generate_numeric_table(count, 30, seed=1).drop("y").to_dicts())


def build_tensor_body(count: int) -> bytes:
    data = generate_numeric_table(count, 30, seed=1).drop("y").to_numpy().ravel().tolist()
    inputs = [{"name": "input", "shape": [count, 30], "datatype": "FP32", "data": data}]
    return json.dumps({"inputs": inputs}).encode()


def list_credit_cases(table: pl.DataFrame) -> list[Case]:
    """One-row requests cycle through 500 rows of `table`, with their gaps and outliers."""
    rows, path = table.drop("BAD").sample(500, seed=0).to_dicts(), "/v1/models/credit/predict"
    single = [encode_rows([row]) for row in rows]
    formatted = [encode_rows([row | {"LOAN": f"${row['LOAN'] + 0.5:,.2f}"}]) for row in rows]
    base = Case("1 row", 6, path, single, LIGHTGBM)
    explained = replace(base, peer_path="/explain")
    cases = [
        replace(explained, title="1 row, logged; the peer explains", goal=4, is_logged=True),
        replace(
            explained, title="1 row, explained", goal=1, path=f"{path}?explain=true", connections=4
        ),
        replace(base, title='1 row with "$1,200.50"', goal=4, bodies=formatted, peer_bodies=single),
        replace(base, title="500 rows", goal=3, bodies=[encode_rows(rows)], connections=4),
        replace(base, goal=3, connections=1),
        base,
    ]
    return [replace(case, title=f"Credit, {case.title}") for case in cases]


def list_plain_cases() -> list[Case]:
    v1_path, v2_path = "/v1/models/plain/predict", "/v2/models/plain/infer"
    peer_path = "/v2/models/m/infer"
    return [
        Case("30-64-64-2, 1 row", 6, v1_path, [build_rows_body(1)], ONNX),
        Case("30-64-64-2, 500 rows", 6, v1_path, [build_rows_body(500)], ONNX),
        Case("`/v2`, 1 row", 10, v2_path, [build_tensor_body(1)], MLSERVER_NAME, peer_path),
        Case("`/v2`, 500 rows", 2, v2_path, [build_tensor_body(500)], MLSERVER_NAME, peer_path),
    ]


@contextmanager
def run_fastapi(factory: str, directory: Path) -> Iterator[str]:
    url = f"http://127.0.0.1:{(port := find_free_port())}"
    command = peer_apps.build_command(factory, port)
    with run_peer(command, f"{url}/openapi.json", PEER_DIRECTORY=str(directory)):
        yield url


@contextmanager
def run_mlserver(directory: Path) -> Iterator[str]:
    model_directory, port = directory / "mlserver", find_free_port()
    model_directory.mkdir(exist_ok=True)
    fit = [MLSERVER / "python", "-W", "ignore", "-c", FIT_FOR_MLSERVER]
    subprocess.run(fit, cwd=model_directory, check=True)
    ports = {"http_port": port, "grpc_port": find_free_port(), "metrics_port": find_free_port()}
    settings = {
        "host": "127.0.0.1",
        "parallel_workers": 0,
        "debug": False,
        "metrics_dir": str(model_directory),
    }
    (model_directory / "settings.json").write_text(
        json.dumps(ports | settings | {"environments_dir": str(model_directory)})
    )
    model = {"name": "m", "implementation": "mlserver_sklearn.SKLearnModel"}
    model["parameters"] = {"uri": "model.joblib"}
    (model_directory / "model-settings.json").write_text(json.dumps(model))
    url, command = (
        f"http://127.0.0.1:{port}",
        [str(MLSERVER / "mlserver"), "start", str(model_directory)],
    )
    with run_peer(command, f"{url}/v2/models/m/ready"):
        yield url


def measure_case(
    case: Case, server: Server, peer_url: str | None, directory: Path, rounds: int
) -> list[object]:
    """Return a row of the table: each server's median rate over alternating runs."""
    settings = {"log_predictions": case.is_logged}
    server.api.expect_success(server.api.patch("/v1/models/credit", json=settings))
    options = {"directory": directory, "connections": case.connections, "runs": 1}
    rates, peer_rates = [], []
    for _ in range(rounds):
        rates.append(measure_request_rate(server.url + case.path, case.bodies, **options))
        if peer_url:
            server.signal_group(signal.SIGSTOP)  # its background tasks would share the peer's core
            bodies = case.peer_bodies or case.bodies
            peer_rates.append(measure_request_rate(peer_url + case.peer_path, bodies, **options))
            server.signal_group(signal.SIGCONT)
    rate = median(rates)
    comparison = [median(peer_rates), rate / median(peer_rates)] if peer_url else ["not run", ""]
    return [case.title, case.connections, rate, case.peer, *comparison, case.goal]


def measure_throughput(
    credit: pl.DataFrame, directory: Path, rounds: int, *, has_mlserver: bool
) -> None:
    with Server(directory, admin_key=KEY) as server:
        server.api.train("plain", generate_numeric_table(3000, 30), target="y", params=PLAIN)
        server.api.train("credit", credit, target="BAD")
    peer_apps.fit_lightgbm(credit, "BAD", directory)
    with ExitStack() as stack:
        server = stack.enter_context(
            Server(directory, trainers=0, prefix=SERVER_CORE, admin_key=KEY)
        )
        peer_urls = {
            LIGHTGBM: stack.enter_context(run_fastapi("create_lightgbm_app", directory)),
            ONNX: stack.enter_context(run_fastapi("create_onnx_app", directory)),
            MLSERVER_NAME: stack.enter_context(run_mlserver(directory)) if has_mlserver else None,
        }
        time.sleep(3)  # wait for the background warm-up to finish
        print_table(
            "Predictions, requests a second",
            ["Request", "Clients", "Neurode", "Peer", "Its rate", "Ratio", "Goal"],
            [
                measure_case(case, server, peer_urls[case.peer], directory, rounds)
                for case in list_credit_cases(credit) + list_plain_cases()
            ],
        )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--no-mlserver", action="store_true", help="it needs its own environment")
    parser.add_argument("--rounds", type=int, default=3, help="the runs of 2 s for each server")
    options = parser.parse_args()
    if options.data:
        credit = pl.read_csv(options.data / "mortgage_hmeq.csv", infer_schema_length=None)
    else:
        credit = generate_credit_table()
    with TemporaryDirectory() as directory:
        has_mlserver = not options.no_mlserver
        measure_throughput(credit, Path(directory), options.rounds, has_mlserver=has_mlserver)


if __name__ == "__main__":
    main()

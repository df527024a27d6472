"""Classify an engine run's fault from its vibration, and predict its temperature per step.

python examples/sequences.py [http://127.0.0.1:8000]
"""

import csv
import io
import sys

import httpx
import numpy as np

FAULTS = {"healthy": 0.0, "imbalance": 0.7, "knock": 2.2}  # each fault's vibration frequency


def generate_engine_runs(count: int, seed: int) -> list[dict]:
    """Return one row per step. No single row determines the fault or the temperature."""
    rng, rows = np.random.default_rng(seed), []
    for run in range(count):
        fault, phase = list(FAULTS)[run % len(FAULTS)], rng.uniform(0, 2 * np.pi)
        temperature = 60.0
        for step in range(rng.integers(12, 25)):
            load = rng.uniform(0, 100)
            temperature += 0.3 * (60 + load / 2 - temperature)
            vibration = np.sin(FAULTS[fault] * step + phase) + rng.normal(0, 0.15)
            readings = {"load": load, "vibration": vibration, "temperature": temperature}
            rows.append({"run": f"run-{run}", "step": step, "fault": fault, **readings})
    return rows


def format_csv(rows: list[dict]) -> str:
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return buffer.getvalue()


def train_model(client: httpx.Client, dataset: str, target: str, per: str) -> None:
    request = {
        "model": f"engine-{target}",
        "dataset": dataset,
        "algorithm": "recurrent",
        "target": target,
        "features": ["load", "vibration"],
        "sequence": {"id": "run", "order": "step", "per": per},
        "params": {"units": 16, "epochs": 25, "ensemble": False},  # for speed; leave these out
    }
    job = client.post("/v1/jobs", json=request).raise_for_status().json()
    while job["status"] in ("queued", "running"):
        job = client.get(f"/v1/jobs/{job['id']}?wait=30").raise_for_status().json()
    if job["status"] != "succeeded":
        raise SystemExit(job["error"])


def run_example(client: httpx.Client) -> dict:
    upload = client.post(
        "/v1/datasets?name=runs.csv", content=format_csv(generate_engine_runs(150, 0))
    )
    dataset, test_rows, predictions = (
        upload.raise_for_status().json()["id"],
        generate_engine_runs(30, 1),
        {},
    )
    for target, per in [("fault", "sequence"), ("temperature", "step")]:
        train_model(client, dataset, target, per)
        response = client.post(f"/v1/models/engine-{target}/predict", json={"rows": test_rows})
        predictions[target] = response.raise_for_status().json()["predictions"]
    faults = [row["fault"] for row in test_rows if row["step"] == 0]
    is_correct = np.equal(faults, [prediction["label"] for prediction in predictions["fault"]])
    temperatures = [
        prediction["values"]["temperature"] for prediction in predictions["temperature"]
    ]
    errors = np.subtract(temperatures, [row["temperature"] for row in test_rows])
    return {"faults_right": float(is_correct.mean()), "degrees_off": float(np.abs(errors).mean())}


if __name__ == "__main__":
    url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000"
    with httpx.Client(base_url=url, timeout=60) as http_client:
        result = run_example(http_client)
    print(f"Named the fault in {result['faults_right']:.0%} of new runs.")
    print(f"Followed the temperature to within {result['degrees_off']:.2f} degrees on average.")

"""From an engine's raw logs to a complete spark map, and the points to measure next.

python examples/engine.py [http://127.0.0.1:8000]
"""

import sys

import httpx
import numpy as np
import polars as pl

MODEL = "/v1/models/example-engine"
RANGES = {"speed": (1000, 5000), "load": (10, 100), "spark": (0, 40), "mixture": (0.85, 1.15)}
NOX_DELAY_ROWS = 3
GRID = {"speed": [1200, 2000, 2800, 3600, 4400], "load": [20, 40, 60, 80, 95]}
# The cycle's seconds at each point: a row for each speed, and a column for each load.
CYCLE_SECONDS = [
    [300, 120, 0, 0, 0],
    [200, 260, 90, 20, 0],
    [80, 190, 140, 40, 10],
    [20, 60, 90, 50, 20],
    [0, 10, 30, 40, 30],
]
MAP = {
    "grid": GRID,
    "bounds": {"spark": [0, 40], "mixture": [0.9, 1.1]},
    "objective": {"minimize": "fuel"},
    "limits": {"NOx": {"max": 8}},
    "cycle": {"weights": np.ravel(CYCLE_SECONDS).tolist(), "limits": {"NOx": {"max": 3.5}}},
    "max_step": {"spark": 4},
}
SUGGESTIONS = {"count": 8, "bounds": RANGES, "limits": {"NOx": {"max": 10}}}


def simulate_engine(speed: float, load: float, spark: float, mixture: float) -> dict:
    """Spark advance reduces fuel use up to an optimum, and always increases NOx."""
    best_spark = 15 + speed / 400 - load / 20
    fuel = 280 - 0.5 * load + 0.12 * (spark - best_spark) ** 2 + 900 * (mixture - 1.04) ** 2
    return {"fuel": fuel, "NOx": 0.5 + load * (spark + 10) * mixture / 350}


def generate_log(seed: int, row_count: int = 600) -> pl.DataFrame:
    """A test-bed run. The engine starts cold, its NOx sensor is late, and it never reaches a high
    load at a low speed."""
    rng = np.random.default_rng(seed)
    inputs = {name: rng.uniform(*bounds, row_count) for name, bounds in RANGES.items()}
    inputs["load"] = 10 + (inputs["load"] - 10) * np.minimum(inputs["speed"] / 2500, 1)
    coolant = 90 - 70 * np.exp(-np.arange(row_count) / 40)
    outputs = simulate_engine(**inputs)
    outputs["fuel"] *= 1 + np.maximum(80 - coolant, 0) / 150
    outputs["NOx"] = np.roll(outputs["NOx"], NOX_DELAY_ROWS)
    readings = {name: rng.normal(values, 0.005 * values) for name, values in outputs.items()}
    return pl.DataFrame({"time": 2 * np.arange(row_count), "coolant": coolant} | inputs | readings)


def run_example(client: httpx.Client) -> dict:
    def post(path: str, **request: object) -> httpx.Response:
        return client.post(path, **request).raise_for_status()

    uploads = [
        post(f"/v1/datasets?name=run{seed}.csv", content=generate_log(seed).write_csv())
        for seed in range(4)
    ]
    request = {
        "model": "example-engine",
        "dataset": [upload.json()["id"] for upload in uploads],
        "prepare": {"filter": "coolant > 80", "delay": {"NOx": NOX_DELAY_ROWS}},
        "target": ["fuel", "NOx"],
        "features": list(RANGES),
        "params": {"hidden": [32, 32], "epochs": 150},  # for speed; leave this out
    }
    job = post("/v1/jobs", json=request).json()
    while job["status"] in ("queued", "running"):
        job = client.get(f"/v1/jobs/{job['id']}?wait=30").raise_for_status().json()
    if job["status"] != "succeeded":
        raise SystemExit(job["error"])

    return {
        "metrics": job["metrics"],
        "solution": post(f"{MODEL}/optimize", json=MAP).json(),
        "map": post(f"{MODEL}/optimize?format=map&setting=spark", json=MAP).text,
        "dcm": post(f"{MODEL}/optimize?format=dcm", json=MAP).text,
        "suggestions": post(f"{MODEL}/suggest?format=csv", json=SUGGESTIONS).text,
    }


if __name__ == "__main__":
    url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000"
    with httpx.Client(base_url=url, timeout=60) as http_client:
        result = run_example(http_client)
    print(f"R² on held-out rows: {result['metrics']['r2']:.3f}")
    print(
        "The cycle's means: fuel {fuel:.1f}, NOx {NOx:.2f}".format(
            **result["solution"]["cycle"]["outputs"]
        )
    )
    for point in result["solution"]["points"]:
        if point["filled"]:
            print(f"Filled at {point['point']}: {point['reason']['message']}")
    print(f"\nSpark:\n{result['map']}\nFor INCA or CANape:\n{result['dcm']}")
    print(f"Measure these next:\n{result['suggestions']}")

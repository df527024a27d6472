"""Train on generated signatures and forgeries, then verify an unseen signer.

python examples/signatures.py [http://127.0.0.1:8000]
"""

import sys

import httpx
import numpy as np


def generate_signature(signer: int, attempt: int, forged: bool = False) -> list[dict]:
    """A forgery has the genuine shape, but is slower and differs in timing and pressure."""
    signer_rng, attempt_rng = (
        np.random.default_rng(signer),
        np.random.default_rng([signer, attempt, forged]),
    )
    frequencies, phases = (
        signer_rng.uniform(1, 6, (3, 4, 1)),
        signer_rng.uniform(0, 2 * np.pi, (3, 4, 1)),
    )
    point_count = int(
        signer_rng.integers(50, 80)
        * attempt_rng.uniform(0.9, 1.1)
        * (attempt_rng.uniform(1, 1.6) if forged else 1)
    )
    progress = np.linspace(0, 1, point_count)
    jitter = np.sin(np.pi * attempt_rng.integers(2, 7) * progress)
    progress += jitter * (0.04 if forged else 0.01) * attempt_rng.choice([-1, 1])
    phases += attempt_rng.normal(0, [[[0.15]], [[0.15]], [[1.0 if forged else 0.2]]], phases.shape)
    x, y, pressure = np.sin(2 * np.pi * frequencies * progress + phases).sum(axis=1)
    left, top = attempt_rng.uniform(0, 2000, 2)
    columns = zip(
        left + 200 * x + 3000 * progress, top + 200 * y, 500 + 100 * pressure, strict=True
    )
    return [
        {"step": i, "x": round(x), "y": round(y), "time_ms": 10 * i, "pressure": round(pressure)}
        for i, (x, y, pressure) in enumerate(columns)
    ]


def generate_signature_rows(signers: range) -> list[dict]:
    """Return one row per point: eight genuine signatures and six forgeries per signer."""
    return [
        {"trace": f"{signer}-{attempt}", "signer": f"s{signer}", "label": label, **point}
        for signer in signers
        for attempt, label in enumerate(8 * ["genuine"] + 6 * ["forged"])
        for point in generate_signature(signer, attempt, label == "forged")
    ]


def run_example(client: httpx.Client) -> dict:
    rows = generate_signature_rows(range(10))
    lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
    upload = client.post("/v1/datasets?name=signatures.csv", content="\n".join(lines))
    request = {
        "model": "signatures",
        "dataset": upload.raise_for_status().json()["id"],
        "algorithm": "signature",
        "target": "label",
        "group": "signer",
        "sequence": {"id": "trace", "order": "step"},
    }
    job = client.post("/v1/jobs", json=request).raise_for_status().json()
    while job["status"] in ("queued", "running"):
        job = client.get(f"/v1/jobs/{job['id']}?wait=30").raise_for_status().json()
    if job["status"] != "succeeded":
        raise SystemExit(job["error"])

    references, verdicts = [generate_signature(100, attempt) for attempt in range(5)], {}
    samples = {
        "own": generate_signature(100, 5),
        "forged": generate_signature(100, 5, forged=True),
        "stranger": generate_signature(101, 0),
    }
    for name, sample in samples.items():
        body = {"references": references, "sample": sample}
        response = client.post("/v1/models/signatures/verify", json=body)
        verdicts[name] = response.raise_for_status().json()
    return verdicts


if __name__ == "__main__":
    url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000"
    with httpx.Client(base_url=url, timeout=60) as http_client:
        for name, verdict in run_example(http_client).items():
            outcome = "accepted" if verdict["genuine"] else "rejected"
            print(f"The {name} signature scores {verdict['score']:.3f} and is {outcome}.")

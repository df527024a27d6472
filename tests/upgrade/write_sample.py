"""Write a release's sample database: `python -m tests.upgrade.write_sample`.

Run it once for each release that changes what is stored. Never write a released one again.
"""

import io
import json
import lzma
import tempfile
import zipfile
from pathlib import Path

import polars as pl

from neurode import __version__
from neurode.store.database import Database
from neurode.store.sqlite_file import create_backup
from tests.algorithms.problems import generate_cases
from tests.api.loans import generate_applicants, post_learn, train_loan_model
from tests.support.server import Server

SMALL = {"handwriting": {"units": 8}, "recurrent": {"units": 8, "ensemble": False}}


def as_upload(case):
    frame = case.table.frame
    if case.algorithm.reads != "image":
        return frame, "table.csv"

    with zipfile.ZipFile(archive := io.BytesIO(), "w") as images:
        names = [f"{number}.png" for number in range(frame.height)]
        for name, image in zip(names, frame["file"], strict=True):
            images.writestr(name, image)
        images.writestr("labels.csv", frame.with_columns(file=pl.Series(names)).write_csv())
    return archive.getvalue(), "words.zip"


def fill(api):
    """Returns the requests whose replies every later release must give again."""
    requests = []
    for case in {case.name.replace(case.spec.task, ""): case for case in generate_cases()}.values():
        spec = case.spec.model_dump(mode="json", exclude_unset=True)
        spec["params"] |= SMALL.get(case.algorithm.name, {})
        name = case.name.replace(" ", "-")
        job = api.run_job(model=name, dataset=api.upload(*as_upload(case)), **spec)
        assert job["status"] == "succeeded", job
        examples = case.get_examples()
        body = {"rows": [row for example in examples[:3] for row in example]}
        requests.append(("POST", f"/v1/models/{name}/predict", body))
        if "verify" in case.algorithm.capabilities:
            body = {"references": examples[:3], "sample": examples[9]}
            requests.append(("POST", f"/v1/models/{name}/verify", body))

    job, rows = (
        train_loan_model(api, "loans", monotone={"loan": "increasing"}),
        {"rows": generate_applicants()},
    )
    api.expect_success(api.post("/v1/models/loans/versions", json={"policy": {"threshold": 0.3}}))
    api.expect_success(api.put("/v1/models/loans/aliases/production", json={"version": 2}))
    api.expect_success(post_learn(api, "loans", generate_applicants(20)))
    api.expect_success(api.patch("/v1/models/loans", json={"log_predictions": True}))
    logged = api.predict("loans", generate_applicants(1))[0]["id"]
    api.expect_success(api.patch("/v1/models/loans", json={"log_predictions": False}))
    return [
        *requests,
        ("POST", "/v1/models/loans/predict?explain=true", rows),
        ("POST", "/v1/models/loans/predict?version=latest", rows),
        ("GET", "/v1/models/loans/versions/1", None),
        ("GET", "/v1/models/loans/aliases/production/history", None),
        ("GET", f"/v1/models/loans/predictions/{logged}", None),
        ("GET", f"/v1/datasets/{job['dataset']}/rows?limit=5", None),
        ("GET", f"/v1/jobs/{job['id']}/history", None),
    ]


def main(directory):
    with Server(directory) as server:
        api = server.api
        calls = [
            [*call, api.expect_success(api.request(*call[:2], json=call[2]))] for call in fill(api)
        ]
        server.stop()
    create_backup(Database(server.settings["database_url"]), directory / "copy.db")
    sample = Path(__file__).with_name(f"{__version__}.db.xz")
    sample.write_bytes(lzma.compress((directory / "copy.db").read_bytes()))
    sample.with_name(f"{__version__}.json").write_text(json.dumps(calls) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

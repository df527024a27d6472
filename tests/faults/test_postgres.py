"""An outage of Postgres, and a restore from pg_dump."""

import shutil
import subprocess

import pytest
import sqlalchemy as sa

from tests.api.loans import (
    FAST_PARAMS,
    assert_problem,
    generate_applicants,
    generate_loans,
    post_learn,
    train_loan_model,
)
from tests.conftest import create_database
from tests.faults.scratch_postgres import ScratchPostgres
from tests.support.server import Server
from tests.support.waiting import wait_until


@pytest.fixture
def postgres(postgres_url):
    if shutil.which("initdb") is None:
        pytest.skip("initdb is not on the PATH")
    with ScratchPostgres() as running:
        yield running


def test_the_service_survives_a_database_restart_and_a_dump_restores_it(tmp_path, postgres):
    rows = generate_applicants()
    with Server(tmp_path, database_url=postgres.url, worker_timeout=3) as server:
        api = server.api
        dataset = train_loan_model(api, "m")["dataset"]
        train_loan_model(api, "logged")
        api.expect_success(api.patch("/v1/models/logged", json={"log_predictions": True}))
        api.predict("logged", rows)
        post_learn(api, "m", rows)
        expected = api.predict("m", rows)
        request = {"model": "during", "dataset": dataset, "target": "repaid", "validation": 0}
        slow = FAST_PARAMS | {"epochs": 1_000_000, "max_seconds": 1}
        job = api.expect_success(api.post("/v1/jobs", json=request | {"params": slow}))["id"]
        wait_until(lambda: api.wait_for_job(job, 0)["status"] == "running")

        postgres.stop()
        for response in (
            api.post("/v1/models/logged/predict", json={"rows": rows}),
            post_learn(api, "m", rows),
            api.post("/v1/datasets", content=generate_loans().write_csv()),
        ):
            assert (
                assert_problem(response, 503, "database_unavailable")
                and response.headers["retry-after"]
            )
        assert (api.get("/health/ready").status_code, api.get("/health/live").status_code) == (
            503,
            200,
        )
        assert "neurode_database_up 0" in api.get("/metrics").text
        assert api.predict("m", rows) == expected

        postgres.start()
        assert api.wait_for_job(job)["version"] == 1
        assert train_loan_model(api, "after")["version"] == 1
        assert api.expect_success(post_learn(api, "m", rows))["revision"] == 6
        expected = api.predict("m", rows)
        dump = subprocess.run(["pg_dump", "-Fc", postgres.url], capture_output=True, check=True)

    with create_database("postgres", tmp_path) as url:
        target = sa.make_url(url).set(drivername="postgresql").render_as_string(False)
        subprocess.run(["pg_restore", "--no-owner", "-d", target], input=dump.stdout, check=True)
        with Server(tmp_path, trainers=0, database_url=url) as restored:
            assert restored.api.predict("m", rows) == expected

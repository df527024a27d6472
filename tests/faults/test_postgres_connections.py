"""Postgres through PgBouncer, with options in the URL, and with a restricted role."""

import secrets

import pytest
import sqlalchemy as sa

from neurode.store.database import Database
from tests.api.loans import (
    FAST_PARAMS,
    generate_applicants,
    generate_loans,
    post_learn,
    train_loan_model,
)
from tests.faults.pgbouncer import run_pgbouncer
from tests.support.server import Process, Server


@pytest.mark.parametrize("pool_mode", ["session", "transaction"])
def test_the_service_runs_through_pgbouncer(tmp_path, postgres_url, pool_mode):
    with (
        run_pgbouncer(postgres_url, pool_mode) as url,
        Server(tmp_path, workers=2, trainers=2, database_url=url) as server,
    ):
        api = server.api
        request = {"model": "m", "dataset": api.upload(generate_loans()), "target": "repaid"}
        jobs = [
            api.expect_success(api.post("/v1/jobs", json=request | {"params": FAST_PARAMS}))
            for _ in range(8)
        ]
        assert sorted(api.wait_for_job(job["id"])["version"] for job in jobs) == list(range(1, 9))
        revisions = [
            api.expect_success(post_learn(api, "m", generate_applicants(1)))["revision"]
            for _ in range(20)
        ]
        assert revisions == list(range(1, 21))
        assert len(api.predict("m", generate_applicants())) == 3
        assert '"error"' not in server.log.read_text().lower()


def test_dbos_uses_the_options_in_the_url(tmp_path, postgres_url):
    """DBOS's defaults would name its connections `dbos_transact`."""
    query = {"options": "-c search_path=app", "application_name": "from-url"}
    url = sa.make_url(postgres_url).update_query_dict(query).render_as_string(False)
    observer = Database(postgres_url)
    with observer.write() as connection:
        connection.exec_driver_sql("CREATE SCHEMA app")
    with Server(tmp_path, database_url=url) as server:
        assert train_loan_model(server.api, "m")["version"] == 1
        with observer.read() as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM app.versions").scalar() == 1
            names = connection.exec_driver_sql(
                "SELECT application_name FROM pg_stat_activity WHERE pid != pg_backend_pid() "
                "AND datname = current_database() AND backend_type = 'client backend'"
            )
            assert set(names.scalars()) == {"from-url"}
    observer.close()


@pytest.mark.parametrize(
    ("grant", "expected"),
    [
        ("CREATE ON SCHEMA public", "GRANT CREATE ON DATABASE {database} TO {role}"),
        ("CREATE ON DATABASE {database}", "permission denied for schema public"),
    ],
)
def test_a_missing_privilege_is_named(tmp_path, postgres_url, grant, expected):
    url = sa.make_url(postgres_url)
    names = {"role": f"role_{secrets.token_hex(4)}", "database": url.database}
    owner = Database(postgres_url)

    def execute(statement):
        with owner.write() as connection:
            connection.exec_driver_sql(statement.format(**names))

    execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    execute("CREATE ROLE {role} LOGIN PASSWORD 'secret'; GRANT " + grant + " TO {role}")
    restricted = url.set(username=names["role"], password="secret").render_as_string(False)
    arguments = ["serve", "--port=0", "--trainers=0"]
    try:
        with Process(arguments, tmp_path / "log", database_url=restricted) as server:
            assert server.process.wait(60) != 0
    finally:
        execute("DROP OWNED BY {role}; DROP ROLE {role}")
        owner.close()
    log = server.log.read_text()
    assert expected.format(**names) in log and "unhandled exception" not in log

"""Online learning while the API processes are being killed."""

import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from tests.api.loans import generate_applicants, get_weights, post_learn, train_loan_model
from tests.support.server import Server
from tests.support.waiting import wait_until

CLIENT_COUNT = 16
KILL_COUNT = 2


def test_every_acknowledged_row_is_learned_once_in_the_logged_order(tmp_path, database_url):
    rows, done, acknowledged = generate_applicants(500), threading.Event(), []

    def run_client(client):
        generator = random.Random(client)
        with server.create_client(None) as api:
            while not done.is_set():
                batch, key = (
                    generator.sample(rows, generator.randint(1, 3)),
                    str(generator.random()),
                )
                response = None
                while response is None:
                    with suppress(httpx.TransportError):
                        response = api.expect_success(post_learn(api, "m", batch, key))
                    done.wait(0.05 if response else 0.2)
                acknowledged.append((response["revision"], batch))

    with Server(tmp_path, workers=2, database_url=database_url) as server:
        api = server.api
        for name in ("m", "serial"):
            train_loan_model(api, name)
            # The weights then depend on the rows' order only, however requests were merged.
            api.expect_success(api.patch(f"/v1/models/{name}", json={"tracking": "on"}))
        with ThreadPoolExecutor(CLIENT_COUNT) as pool:
            clients = [pool.submit(run_client, client) for client in range(CLIENT_COUNT)]
            try:
                for kill in range(KILL_COUNT + 1):
                    target = len(acknowledged) + 150
                    wait_until(lambda: len(acknowledged) > target or any(c.done() for c in clients))  # noqa: B023
                    for pid in server.get_child_pids("api") if kill < KILL_COUNT else ():
                        os.kill(pid, signal.SIGKILL)
            finally:
                done.set()
            for client in clients:
                client.result()

        ordered_rows = []
        for revision, batch in sorted(acknowledged, key=lambda entry: entry[0]):
            ordered_rows += batch
            assert revision == len(ordered_rows)
        assert api.expect_success(post_learn(api, "serial", ordered_rows))["revision"] == len(
            ordered_rows
        )
        assert api.get("/v1/models/m/live").json()["revision"] == len(ordered_rows)
        assert get_weights(api, "m") == get_weights(api, "serial")


def test_guarded_updates_replay_exactly_after_a_crash(tmp_path, database_url):
    rows = generate_applicants(600)
    swapped = [row | {"repaid": "no" if row["repaid"] == "yes" else "yes"} for row in rows]
    requests = [rows[:1], rows[1:200], swapped, rows[200:203], rows[203:]]
    with Server(tmp_path, workers=2, database_url=database_url) as server:
        for name in ("uninterrupted", "crashed"):
            train_loan_model(server.api, name)
        expected = [
            server.api.expect_success(post_learn(server.api, "uninterrupted", request))
            for request in requests
        ]
        assert expected[2]["guard"]["status"] == "holding"
        for index, request in enumerate(requests):
            if index == 3:
                server.kill()
                server.start()
            response = server.api.expect_success(post_learn(server.api, "crashed", request))
            assert response | {"model": "uninterrupted"} == expected[index]
        assert get_weights(server.api, "crashed") == get_weights(server.api, "uninterrupted")

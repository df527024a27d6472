"""Logged predictions and their shadow entries while the API processes are being killed."""

import os
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import httpx

from tests.api.loans import generate_applicants, post_learn, train_loan_model
from tests.api.logged_model import LoggedModel
from tests.support.server import Server
from tests.support.waiting import wait_until

CLIENT_COUNT = 6
KILL_COUNT = 2


def test_no_entry_is_lost_or_duplicated(tmp_path, database_url):
    rows, done, numbers, targets = generate_applicants(3), threading.Event(), count(), {}

    def run_client():
        """`targets` gets each acknowledged id, with its label if that was acknowledged too."""
        with server.create_client(None) as api:
            while not done.wait(0.02):
                with suppress(httpx.TransportError):
                    request = [row | {"reference": next(numbers)} for row in rows]
                    ids = [prediction["id"] for prediction in api.predict("m", request)]
                    targets.update(dict.fromkeys(ids))
                    labels = {"labels": [{"id": ids[0], "target": "no"}]}
                    api.expect_success(api.post("/v1/models/m/labels", json=labels))
                    targets[ids[0]] = "no"

    with Server(tmp_path, workers=2, database_url=database_url) as server:
        train_loan_model(server.api, "m", positive="no")
        train_loan_model(server.api, "m", features=["salary", "loan"], replace=True)
        server.api.expect_success(post_learn(server.api, "m", generate_applicants(200)))
        log = LoggedModel(server.api, "m", shadow=1)
        explained = log.predict(rows, explain=True, record=False)
        with ThreadPoolExecutor(CLIENT_COUNT) as pool:
            clients = [pool.submit(run_client) for _ in range(CLIENT_COUNT)]
            try:
                for kill in range(KILL_COUNT + 1):
                    goal = len(targets) + 200
                    wait_until(lambda: len(targets) > goal or any(c.done() for c in clients), 240)  # noqa: B023
                    for pid in server.get_child_pids("api") if kill < KILL_COUNT else ():
                        os.kill(pid, signal.SIGKILL)
            finally:
                done.set()
            for client in clients:
                client.result()
        server.api.expect_success(server.api.delete("/v1/models/m/live"))
        server.kill()
        server.start()
        log.wait_for_shadow()

        entries = log.list_entries(limit=10_000, reasons=False)
        served = {entry["id"]: entry for entry in entries if entry["version"] == 2}
        shadows = [entry for entry in entries if entry["version"] == 1]
        assert targets.keys() <= served.keys()
        assert all(served[each]["target"] == "no" for each in targets if targets[each])
        assert Counter(shadow["shadow_of"] for shadow in shadows) == Counter(list(served))
        for shadow in shadows:
            assert shadow["error"] is None
            assert shadow["target"] == served[shadow["shadow_of"]]["target"]
        # The online weights are gone, and the deferred reasons are still theirs.
        deferred = [entry for entry in served.values() if "reasons" not in entry["answer"]]
        assert deferred and any(each["reasons"] for each in explained)
        expected = {row["loan"]: each["reasons"] for row, each in zip(rows, explained, strict=True)}
        for entry in deferred[::50]:
            answer = log.get(f"/predictions/{entry['id']}")["answer"]
            assert answer["reasons"] == expected[entry["inputs"]["loan"]]

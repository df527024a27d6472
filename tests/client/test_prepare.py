"""Preparation and several logs, through the client and the command line."""

import json
from pathlib import Path

from neurode.client import chunking
from tests.api.test_prepare import SPEC, generate_log


def test_the_client_uploads_a_list_of_logs(client, name):
    job = client.train(name, [client.upload(generate_log(100)), generate_log(100, seed=1)], **SPEC)
    assert job["metrics"]["prepare"]["kept"] == 2 * 73


def test_the_command_has_an_option_for_each_step(run_cli, name):
    for seed in (0, 1):
        generate_log(200, seed).with_row_index("time").write_csv(f"log{seed}.csv")
    result = run_cli(
        f"train log0.csv log1.csv --model {name} --target trim --derive 'trim = short + long' "
        "--filter \"coolant > 80 AND mode = 'closed'\" --delay trim=1 --resample time=2 "
        "--set params.hidden=[4] --set params.epochs=1 --json"
    )
    assert list(json.loads(result.stdout)["metrics"]["prepare"].values()) == [400, 200, 2, 50, 148]


def test_a_label_file_may_hold_the_columns_of_a_derived_target(client, run_cli, name):
    client.train(name, generate_log(200), **SPEC)
    client.update_model(name, log_predictions=True)
    prediction = client.predict(name, {"load": 0.5, "spark": 20})
    Path("labels.csv").write_text(f"id,short,long\n{prediction['id']},1.5,2\n")
    assert json.loads(run_cli(f"label {name} labels.csv --json").stdout)["labelled"] == 1


def test_a_resampled_log_keeps_its_row_indices_across_chunks(client, name, monkeypatch):
    log = generate_log(200).with_row_index("time")
    prepare = {"resample": {"column": "time", "seconds": 2}}
    client.train(name, log, **SPEC | {"target": "short", "features": ["load"], "prepare": prepare})
    monkeypatch.setattr(chunking, "_MAX_LEARN_CHUNK_ROWS", 4)
    assert client.learn(name, log[:8]).predictions["row"].to_list() == [1, 3, 5, 7]

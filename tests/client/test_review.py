"""Reviewing a version through the client and the command line."""

import json
from pathlib import Path

import polars as pl

from tests.api.loans import generate_loans


def test_notes_alias_comments_and_the_report(run_cli, client, mutable_model):
    model = mutable_model
    client.add_note(model, "Validated")
    run_cli(f"notes add {model} 'Limits accepted' --version 1")
    assert [note["text"] for note in client.list_notes(model)] == ["Limits accepted", "Validated"]
    assert "Validated" in run_cli(f"notes list {model}").stdout
    run_cli(f"promote {model} 1 --comment 'Committee of 3 May'")
    assert [move["comment"] for move in client.list_alias_moves(model)] == ["Committee of 3 May"]
    assert "Committee of 3 May" in run_cli(f"history {model}").stdout
    run_cli(f"report {model} report.html")
    assert "Committee of 3 May" in Path("report.html").read_text()
    run_cli(f"report {model} report.pdf", exit_code=2)


def test_a_policy_and_an_explained_score_job(run_cli, client, mutable_model):
    model, rows = mutable_model, generate_loans(20)
    reason = {"code": "A", "message": "Application", "columns": rows.columns}
    policy = {"threshold": 0.3, "reasons": [reason]}
    Path("policy.json").write_text(json.dumps(policy))
    rows.write_csv("rows.csv")
    run_cli(f"policy {model} policy.json --positive no")
    run_cli(f"policy {model} rows.csv", exit_code=2)
    run_cli(f"score {model} rows.csv --explain --out scored.csv")
    assert set(pl.read_csv("scored.csv").filter(decision="decline")["reason_code_1"]) == {"A"}

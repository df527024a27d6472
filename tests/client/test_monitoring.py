"""The prediction log, monitoring and comparison, through the commands and the client."""

import json
from datetime import date

import polars as pl

from tests.api.loans import generate_loans
from tests.support.waiting import wait_until


def test_a_challenger_is_shadowed_labelled_and_compared(run_cli, client, mutable_model):
    name = mutable_model
    client.freeze(
        name,
        1,
        policy={"threshold": 0.3},
        positive=client.version(name)["input_schema"]["positive"],
    )
    cases = generate_loans(40, seed=3).with_columns(
        case=pl.int_range(40).cast(pl.String).str.zfill(3), sex=pl.Series(["F", "M"] * 20)
    )
    cases.drop("repaid").write_csv("cases.csv")
    outcomes = cases.select("case", repaid=pl.when(pl.int_range(40) < 30).then("repaid"))
    outcomes.write_csv("outcomes.csv")
    run_cli(f"configure {name} --log --reference-column case --audit sex --shadow 1")
    run_cli(f"predict {name} cases.csv")
    assert "Labelled 30 predictions" in run_cli(f"label {name} outcomes.csv").stdout
    wait_until(lambda: client.monitor(name)["shadow"]["scored"] == 40)

    assert "1 (shadow)" in run_cli(f"log {name} --reference 007").stdout
    report = run_cli(f"monitor {name}").stdout
    assert "Approvals by sex" in report and "Unlabelled" in report
    report = run_cli(f"compare {name} 1 2").stdout
    assert "40 rows, of which 30 have an outcome" in report and "1 has no policy" in report
    cases.write_csv("tape.csv")
    on_file = json.loads(run_cli(f"compare {name} 1 2 --data tape.csv --json").stdout)
    assert on_file["comparisons"][0]["differences"]["auc"] == {"difference": 0, "interval": [0, 0]}

    [entry] = client.list_predictions(name, reference="007", shadow=False, since=date(2020, 1, 1))
    assert client.get_prediction(name, entry["id"])["target"] == cases["repaid"][7]
    assert client.erase_predictions(name, "007") == 2
    assert client.create_dataset_from_log(name)["rows"] == 29
    settings = json.loads(run_cli(f"configure {name} --shadow '' --audit '' --json").stdout)
    assert (settings["shadow"], settings["audit_columns"], settings["log_predictions"]) == (
        None,
        [],
        True,
    )

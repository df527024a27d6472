import io
import json
import re
import shlex
from pathlib import Path

import polars as pl
import pytest

from neurode.client.connection import Connection
from tests.api.loans import FAST_PARAMS, generate_loans
from tests.conftest import ADMIN_KEY
from tests.support.server import find_free_port

FAST_OPTIONS = shlex.join(["--set", f"params={json.dumps(FAST_PARAMS)}"])
CONTROL_TEXT = "[red]\x1b[2J\x9b\u202e"


def test_documented_examples_run(run_cli, capsys):
    page = (Path(__file__).parents[2] / "docs/client.md").read_text()
    # Other tests on this server have a model called loans.
    page = re.sub(r"\bloans\b", "manual", page)
    for line in re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines():
        command, _, file = line.removeprefix("neurode ").partition(" > ")
        output = run_cli(command).stdout
        if file:
            Path(file).write_text(output)
    assert pl.read_csv("answers.csv").height == 3
    original, copy = (
        pl.read_csv(run_cli(f"predict {model} applicants.csv").stdout_bytes)
        for model in ("manual", "manual-copy")
    )
    assert set(original["version"]) == {2}
    assert original["probability_yes"].equals(copy["probability_yes"])
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert "missing_column" in capsys.readouterr().out


def test_train_reports_metrics_with_baselines(run_cli, client, name):
    generate_loans().write_csv(f"{name} é.csv")
    output = run_cli(f"train '{name} é.csv' --target repaid {FAST_OPTIONS}").output
    metrics = client.version(f"{name}-e")["metrics"]
    columns = metrics, metrics["linear"], metrics["baseline"]
    percentages = " +".join(f"{column['accuracy']:.1%}" for column in columns)
    assert re.search(f"Right answers +{percentages}", output)
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (f"--target loan --target age {FAST_OPTIONS}", "age: typical error"),
        (
            f"--target loan --set kind=cross_validate --set folds=2 {FAST_OPTIONS}",
            "loan: typical error",
        ),
        (
            f"--target repaid --set kind=cross_validate --set folds=2 {FAST_OPTIONS}",
            "Right answers",
        ),
        (f"--target repaid --weight age {FAST_OPTIONS}", "weighted by 'age'"),
        (f"--target repaid {FAST_OPTIONS}", "Decile  Predicted  Observed  Lift"),
        (f"--target repaid --test t.csv {FAST_OPTIONS}", "100 rows that were kept apart"),
        ("--algorithm competitive", "Mean squared distance"),
    ],
)
def test_other_kinds_of_training_are_reported(run_cli, name, options, expected_text):
    generate_loans(100).write_csv("t.csv")
    assert expected_text in run_cli(f"train t.csv --model {name} {options}").stdout


def test_predict_keeps_identifiers_as_safe_text_and_stores_nothing(run_cli, proxy, shared_model):
    ids = ["007", "=1+1", "a,b"]
    generate_loans(3).with_columns(label=pl.Series(ids)).write_excel("new.xlsx")
    run_cli(f"predict {shared_model} new.xlsx -o out.csv --url {proxy.url}")
    predictions = pl.read_csv("out.csv")
    assert predictions["label"].to_list() == ["007", "'=1+1", "a,b"]
    assert set(predictions["predicted_label"]) <= {"yes", "no"}
    assert [path.partition("?")[0] for path in proxy.posts] == [
        f"/v1/models/{shared_model}/predict"
    ]
    run_cli(f"predict {shared_model} new.xlsx -o out.parquet --keep label")
    assert pl.read_parquet("out.parquet")[:, 0].to_list() == ids
    assert [
        r["label"] for r in json.loads(run_cli(f"predict {shared_model} new.xlsx --json").stdout)
    ] == ids


def test_an_ambiguous_date_is_read_as_in_training(run_cli, name):
    lines = [f"{1 + i % 28}/{1 + i // 28}/2024,{i}" for i in range(90)]
    Path("t.csv").write_text("\n".join(["when,y", *lines]))
    Path("new.csv").write_text("when\n01/02/2024\n")
    run_cli(f"train t.csv --model {name} --target y {FAST_OPTIONS}")
    assert "2024-02-01" in run_cli(f"predict {name} new.csv").stdout
    assert "2024-01-02" in run_cli(f"predict {name} new.csv --read date_order=mdy").stdout
    assert "y is" in run_cli(f"predict {name} new.csv --explain").stdout


def test_rejected_prediction_reports_cells_and_writes_no_file(run_cli, shared_model):
    generate_loans(2).with_columns(age=pl.Series(["30", CONTROL_TEXT])).write_csv("bad.csv")
    output = run_cli(f"predict {shared_model} bad.csv -o out.csv", 1).stderr
    assert r"[red]\x1b[2J\x9b\u202e" in output
    problem = json.loads(run_cli(f"predict {shared_model} bad.csv --json", 1).stdout)
    assert (problem["code"], problem["errors"][0]["row"]) == ("bad_cells", 1)
    assert [path.name for path in Path().iterdir()] == ["bad.csv"]


@pytest.mark.parametrize(
    ("line", "exit_code"),
    [
        ("predict MODEL absent.csv", 2),
        ("predict MODEL t.csv -o t.csv", 2),
        ("predict MODEL t.csv -o out.doc", 2),
        ("predict MODEL t.csv -o absent/out.csv", 1),
        ("predict MODEL t.csv --read decimals=,", 1),
        ("predict MODEL t.csv --keep nothing", 1),
        ("predict MODEL t.csv --explain", 1),
        ("train t.csv --set seed", 2),
        ("train t.csv --target repaid --set sede=1", 1),
        ("models absent", 1),
        ("models --url nonsense", 1),
    ],
)
def test_usage_errors_go_to_stderr(run_cli, shared_model, line, exit_code):
    generate_loans().write_csv("t.csv")
    result = run_cli(line.replace("MODEL", shared_model), exit_code)
    assert result.stderr and not result.stdout


def test_unreachable_server_exit_code(run_cli):
    assert "neurode serve" in run_cli(f"models --url http://127.0.0.1:{find_free_port()}", 3).stderr


def test_key_commands(run_cli, keyed_server, monkeypatch):
    monkeypatch.setenv("NEURODE_URL", keyed_server.url)
    assert "NEURODE_KEY" in run_cli("models", 4).stderr
    monkeypatch.setenv("NEURODE_KEY", ADMIN_KEY)
    key = json.loads(run_cli(f"keys create '{CONTROL_TEXT}' --scope read --json").stdout)
    assert r"[red]\x1b[2J" in run_cli("keys list").stdout
    with monkeypatch.context() as reader:
        reader.setenv("NEURODE_KEY", key["key"])
        assert "admin" in run_cli("keys list", 4).stderr
    run_cli(f"keys revoke {key['id']}")
    assert key["id"] not in run_cli("keys list").stdout


def test_interrupt_prints_cancel_command(run_cli, name, monkeypatch):
    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    generate_loans().write_csv("t.csv")
    endless_settings = "--set validation=0 --set params.hidden=[8] --set params.epochs=1000000"
    with monkeypatch.context() as patched:
        patched.setattr(Connection, "get", raise_interrupt)
        output = run_cli(
            f"train t.csv --model {name} --target repaid {endless_settings}", 130
        ).stderr
    job = re.search(r"'neurode jobs cancel (\S+)'", output)[1]
    try:
        assert "% done" in run_cli(f"jobs show {job}").stdout
        run_cli(f"jobs wait {job} --timeout 0", 5)
    finally:
        run_cli(f"jobs cancel {job}")
    assert "cancelled" in run_cli(f"jobs wait {job}", 1).stderr


def test_the_progress_bar_is_drawn_on_a_terminal(client, name, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    endless_settings = {"hidden": [8], "epochs": 1_000_000}
    job = client.submit(
        "train", name, generate_loans(), target="repaid", params=endless_settings, validation=0
    )
    with pytest.raises(TimeoutError):
        client.wait(job, 0.5)
    client.cancel(job)
    assert f"train {name}" in terminal.getvalue()


def test_rules_are_extracted_from_a_network(run_cli, shared_model):
    assert "CASE" in run_cli(f"rules {shared_model} --sql").stdout
    assert json.loads(run_cli(f"rules {shared_model}-rules --json").stdout)["rules"]

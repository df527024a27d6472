"""The client and the commands read a file as the server does."""

import json
from pathlib import Path

import pytest

from tests.api.loans import FAST_PARAMS


def test_a_dataset_is_reread_with_other_types(client, run_cli):
    Path("grades.csv").write_text("grade,amount\n1,10\n2,20\n")
    dataset = client.upload("grades.csv")
    corrected = client.reread(dataset, types={"grade": "category"})
    assert corrected["columns"][0]["type"] == "category"
    line = f"datasets reread {corrected['id']} --read types=grade:text"
    assert run_cli(line).stdout.split()[3:6] == ["grade", "text", "0"]
    assert corrected["id"] in run_cli("datasets list").stdout


def test_predict_conforms_a_file_to_the_training_file(client, run_cli, name):
    def format_log(rows, unit, scale):
        cells = ((row / 10, "" if row % 2 else row * scale, row) for row in rows)
        return f"time,boost,fuel\ns,{unit},ms\n" + "".join("{},{},{}\n".format(*c) for c in cells)

    Path("train.csv").write_text(format_log(range(100), "kPa", 100))
    Path("new.csv").write_text(format_log(range(40, 44), "bar", 1))
    client.train(name, "train.csv", target="fuel", features=["boost"], params=FAST_PARAMS)
    predictions = json.loads(run_cli(f"predict {name} new.csv --keep time --json").stdout)
    expected = client.predict(name, [{"boost": boost} for boost in (4000, 4000, 4200, 4200)])
    assert [row["predicted_fuel"] for row in predictions] == pytest.approx(
        [each["values"]["fuel"] for each in expected]
    )

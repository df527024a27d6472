"""From an oversampled loan tape to a validated, approved and monitored model.

python examples/mortgage.py [http://127.0.0.1:8000]

It writes a validation report and a file of decisions with reasons to the current directory.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

from neurode.client import Client, Job

MODEL = "example-mortgage"
TRAINING = {
    "target": "outcome",
    "positive": "default",
    "weight": "sample_weight",
    "prepare": {"derive": {"debt_to_income": "monthly_debt / monthly_income"}},
    "monotone": {"credit_score": "decreasing", "loan_to_value": "increasing"},
    "audit": ["sex"],
    "params": {"hidden": [16], "epochs": 60},  # for speed; leave this out
}
REASONS = [
    ("R1", "Debt is too high for the income", ["monthly_debt", "monthly_income"]),
    ("R2", "Credit history is not satisfactory", ["credit_score", "arrears"]),
    ("R3", "The loan is too large for the property's value", ["loan_to_value"]),
]
POLICY = {
    "costs": {"bad_approved": 45_000, "good_declined": 5_000},
    "refer": [0.08, 0.15],
    "reasons": [{"code": code, "message": text, "columns": names} for code, text, names in REASONS],
}


def generate_loans(count: int, seed: int) -> pl.DataFrame:
    """About 3% default, whatever the borrower's sex. Only a default is followed by recoveries."""
    rng = np.random.default_rng(seed)
    income, debt_to_income = rng.lognormal(8.6, 0.35, count), rng.uniform(0.1, 0.55, count)
    score, loan_to_value = rng.normal(710, 45, count), rng.uniform(50, 97, count)
    arrears = rng.poisson(0.3, count)
    logits = 7 * debt_to_income - (score - 710) / 45 + loan_to_value / 25 + 0.9 * arrears - 9.9
    is_default = rng.random(count) < 1 / (1 + np.exp(-logits))
    columns = {
        "monthly_income": income.round(),
        "monthly_debt": (income * debt_to_income).round(),
        "credit_score": score.round(),
        "loan_to_value": loan_to_value.round(1),
        "arrears": arrears,
        "sex": rng.choice(["female", "male"], count),
        "recoveries": (is_default * rng.uniform(-20_000, 40_000, count)).clip(0).round(),
        "outcome": np.where(is_default, "default", "repaid"),
    }
    return pl.DataFrame(columns)


def sample_tape(population: pl.DataFrame) -> pl.DataFrame:
    """Keep every default, and one repaid loan in ten, which then stands for ten."""
    weight = pl.when(pl.col("outcome") == "default").then(1).otherwise(10)
    tape = population.with_columns(sample_weight=weight)
    return tape.filter(pl.int_range(pl.len()) % pl.col("sample_weight") == 0)


def train_champion(client: Client, population: pl.DataFrame) -> tuple[Job, dict]:
    tape = sample_tape(population).drop("arrears")  # only the challenger will have this column
    dataset = client.upload(tape, "tape.parquet")
    notes = client.train(MODEL, dataset, **TRAINING, ignore=[])["notes"]
    job = client.train(MODEL, dataset, **TRAINING, ignore=["recoveries"])
    risks = client.predict(MODEL, population.drop("outcome"), version=job["version"])
    return job, {
        "leakage_warnings": [note for note in notes if "leakage" in note],
        "tape_default_rate": (tape["outcome"] == "default").mean(),
        "population_default_rate": (population["outcome"] == "default").mean(),
        "mean_predicted_risk": risks["probability_default"].mean(),
        **{name: job["metrics"][name] for name in ("auc", "auc_interval", "gini", "ks")},
        "top_decile_lift": job["metrics"]["deciles"][0]["lift"],
    }


def approve_champion(client: Client, job: Job, output_directory: Path) -> dict:
    version = client.freeze(MODEL, job["version"], policy=POLICY)["version"]
    client.add_note(MODEL, "Recoveries are excluded: they are known only after default.", version)
    client.promote(MODEL, version, comment="Approved by the model risk committee for 12 months.")
    report = client.save_report(MODEL, output_directory / "mortgage-report.html")
    decisions = output_directory / "mortgage-decisions.csv"
    client.score(MODEL, generate_loans(100, 1).drop("outcome"), decisions, explain=True)
    declined = pl.read_csv(decisions).filter(decision="decline")
    return {
        "version": version,
        "report": str(report),
        "first_notice": declined.select("reason_code_1", "reason_1").row(0),
    }


def shadow_challenger(client: Client, tape: pl.DataFrame) -> int:
    """It inherits the settings and the policy of the version in service."""
    version = client.train(MODEL, tape, target="outcome")["version"]
    client.promote(MODEL, version, "challenger", comment="Adds arrears.")
    client.update_model(MODEL, log_predictions=True, audit_columns=["sex"], shadow="challenger")
    return version


def serve_and_monitor(client: Client) -> dict:
    cases = generate_loans(2000, 2).with_row_index("reference")
    served = client.predict(MODEL, cases.drop("outcome", "recoveries"))
    while client.monitor(MODEL)["shadow"]["pending"]:
        time.sleep(0.2)
    # Months later. A declined application has no outcome.
    funded = cases.filter(served["decision"] != "decline")
    client.post_labels(MODEL, funded.select("reference", target="outcome").to_dicts())
    monitor = client.monitor(MODEL)
    [comparison] = client.compare(MODEL, ["production", "challenger"])["comparisons"]
    month_keys = ("month", "labelled", "unlabelled", "predicted_bad_rate", "bad_rate")
    return {
        "drift": monitor["drift"]["status"],
        "approval_ratios": {g["value"]: g["approval_ratio"] for g in monitor["groups"]["sex"]},
        "months": [{key: each[key] for key in month_keys} for each in monitor["outcomes_by_month"]],
        "challenger_auc": comparison["differences"]["auc"],
        "swap_sets": {name: each["rows"] for name, each in comparison["swap_sets"].items()},
    }


def run_example(client: Client, output_directory: Path) -> dict:
    population = generate_loans(40_000, 0)
    job, validation = train_champion(client, population)
    return {
        "validation": validation,
        "approval": approve_champion(client, job, output_directory),
        "challenger": shadow_challenger(client, sample_tape(population)),
        "monitoring": serve_and_monitor(client),
    }


if __name__ == "__main__":
    with Client(sys.argv[1] if len(sys.argv) > 1 else None) as neurode_client:
        print(json.dumps(run_example(neurode_client, Path()), indent=2))

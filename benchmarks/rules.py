"""Rules against CART on the Agrawal functions and two mortgage tables, and pruning."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

from benchmarks.common import create_parser, print_table
from neurode.algorithms.pruning import PruneParams, PruneTrainer
from neurode.data.agrawal import FUNCTIONS, generate_applicants
from neurode.data.binding import bind_table
from neurode.data.io import infer_table_from_frame, read_table
from neurode.training.plan import make_plan
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec

MORTGAGES = {"mortgage_hmeq.csv": "BAD", "mortgage_hmda.csv": "deny"}


def generate_agrawal(function, seed):
    noisy = generate_applicants(1000, function, seed, noise=0.025)
    return infer_table_from_frame(noisy), infer_table_from_frame(
        generate_applicants(4000, function, seed + 10_000)
    )


def split_table(table, seed):
    is_test = np.random.default_rng(seed).permutation(table.frame.height) % 4 == 0
    return [replace(table, frame=table.frame.filter(rows)) for rows in (~is_test, is_test)]


def predict_labels(model, table):
    rows = bind_table(model.schema, table, targets=False)
    return np.array(model.schema.classes)[model.compute_labels(rows, model.compute_outputs(rows))]


def get_labels(table, target):
    return table.frame[target].cast(pl.String).to_numpy().astype(str)


def encode_one_hot(train_table, test_table, target):
    """For CART, which handles missing numbers itself."""
    both = pl.concat([train_table.frame, test_table.frame]).drop(target)
    x = both.to_dummies(pl.selectors.string()).cast(pl.Float64).to_numpy()
    return x[: train_table.frame.height], x[train_table.frame.height :]


def time_rule_extraction(table, target, seed):
    start = time.process_time()
    model = train_on_table(table, TrainSpec(target=target, algorithm="neurorule", seed=seed)).model
    return model, time.process_time() - start


def fit_tuned_cart(x, y):
    """Its pruning is chosen by cross-validation. Only its smaller class's leaves count as rules."""
    grid = {"ccp_alpha": np.geomspace(0.0005, 0.03, 10)}
    tree = GridSearchCV(DecisionTreeClassifier(random_state=0), grid).fit(x, y).best_estimator_
    leaves = tree.tree_.value[tree.tree_.children_left < 0, 0].argmax(axis=1)
    return tree, np.bincount(leaves, minlength=2).min()


def measure_agrawal(function, seed):
    train_table, test_table = generate_agrawal(function, seed)
    model, seconds = time_rule_extraction(train_table, "group", seed)
    x, test_x = encode_one_hot(train_table, test_table, "group")
    tree, leaves = fit_tuned_cart(x, get_labels(train_table, "group"))
    targets = get_labels(test_table, "group")
    accuracy, cart = (
        100 * np.mean(a == targets)
        for a in (predict_labels(model, test_table), tree.predict(test_x))
    )
    return accuracy, len(model.rule_set.rules), cart, leaves, seconds


def measure_table(table, target, seed):
    train_table, test_table = split_table(table, seed)
    model, seconds = time_rule_extraction(train_table, target, seed)
    count = len(model.rule_set.rules)
    x, test_x = encode_one_hot(train_table, test_table, target)
    # The default is a leaf too.
    tree = DecisionTreeClassifier(max_leaf_nodes=max(count + 1, 2), random_state=0)
    tree.fit(x, get_labels(train_table, target))
    targets, rare = get_labels(test_table, target), model.schema.positive
    predictions = predict_labels(model, test_table), tree.predict(test_x)
    accuracies = [100 * np.mean(item == targets) for item in predictions]
    recalls = [100 * np.mean(item[targets == rare] == rare) for item in predictions]
    return *accuracies, count, *recalls, seconds


def measure_pruning(seed):
    train_table, test_table = generate_agrawal(2, seed)
    spec = TrainSpec(target="group", seed=seed, params={"hidden": [4], "activation": "tanh"})
    parent = train_on_table(train_table, spec).model
    trainer = PruneTrainer(make_plan(train_table, spec, parent=parent).data, PruneParams())
    while not trainer.is_finished:
        trainer.run_epoch()
    outcome, targets = trainer.get_result(), get_labels(test_table, "group")
    before, after = (outcome.report["pruning"][when]["links"] for when in ("before", "after"))
    accuracies = [
        100 * np.mean(predict_labels(m, test_table) == targets) for m in (parent, outcome.model)
    ]
    kept = ", ".join(feature.name for feature in outcome.model.schema.features)
    return seed, before, after, 100 * (1 - after / before), *accuracies, kept


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103, 104, 105])
    parser.add_argument("--table", nargs=2, action="append", default=[], metavar=("FILE", "TARGET"))
    options = parser.parse_args()
    seeds = options.seeds
    time_rule_extraction(generate_agrawal(7, 0)[0], "group", 0)  # compiles the kernels

    runs = np.array([[measure_agrawal(function, seed) for seed in seeds] for function in FUNCTIONS])
    rows = [[f, *item.mean(axis=0)] for f, item in zip(FUNCTIONS, runs, strict=True)]
    rows += [["Mean", *runs.mean(axis=(0, 1))], ["Goal", ">= 97.4", "<= 8", "", "", "< 10"]]
    header = ["Function", "Accuracy %", "Rules", "CART accuracy %", "CART rules", "CPU seconds"]
    print_table("Agrawal functions, on clean rows", header, rows)

    files = [(options.data / name, target) for name, target in MORTGAGES.items() if options.data]
    rows = []
    for path, target in files + [(Path(name), target) for name, target in options.table]:
        table = read_table(path, path.name)
        rows.append([path.stem, *np.mean([measure_table(table, target, s) for s in seeds], axis=0)])
    rows.append(["Goal", ">= CART", "", "<= 12", "> 0", "", "< 10"])
    header = ["Table", "Accuracy %", "CART %", "Rules", "Rare class found %", "By CART %"]
    print_table("Against a CART with as many leaves", [*header, "CPU seconds"], rows)

    rows = [measure_pruning(seed) for seed in seeds]
    rows.append(["Goal", "", "", ">= 90", "", ">= before - 1", "salary, age"])
    header = ["Seed", "Links", "Left", "Cut %", "Accuracy before %", "After %", "Features left"]
    print_table("Pruning four tanh units on function 2", header, rows)


if __name__ == "__main__":
    main()

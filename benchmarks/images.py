"""Images read through a grid of averages: MNIST digits, and steering as ALVINN did."""

import io
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import create_parser, print_table
from examples import steering
from neurode.algorithms.base import Model
from neurode.data.batch import Batch
from neurode.data.binding import bind_frame
from neurode.data.images import encode_png
from neurode.data.io import read_table
from neurode.data.table import Table
from neurode.training.run import train_on_table
from neurode.training.spec import Split, TrainSpec

SPLIT = Split(column="split", test="test")


def read_archive(archive: bytes) -> Table:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "images.zip")
        path.write_bytes(archive)
        return read_table(path, path.name)


def build_image_table(greys: np.ndarray, labels: pl.DataFrame) -> Table:
    file, names = io.BytesIO(), [f"{index}.png" for index in range(len(greys))]
    with zipfile.ZipFile(file, "w") as archive:
        for name, grey in zip(names, greys, strict=True):
            archive.writestr(name, encode_png(grey))
        archive.writestr("labels.csv", labels.with_columns(file=pl.Series(names)).write_csv())
    return read_archive(file.getvalue())


def bind_images(model: Model, images: list[bytes]) -> Batch:
    return bind_frame(model.schema, pl.DataFrame({"file": images}), targets=False)


def compute_outputs(model: Model, images: list[bytes]) -> np.ndarray:
    return model.compute_outputs(bind_images(model, images))


def measure_digits(directory: Path) -> None:
    from sklearn.neural_network import MLPClassifier

    frame = pl.read_csv(directory / "mnist_5k.csv.gz")
    greys, targets = (
        frame.drop("digit").to_numpy().reshape(-1, 28, 28) / 255,
        frame["digit"].to_numpy(),
    )
    is_test = np.arange(len(frame)) % 5 == 4
    table = build_image_table(
        greys, pl.DataFrame({"digit": targets, "split": np.where(is_test, "test", "train")})
    )
    model = train_on_table(table, TrainSpec(target="digit", split=SPLIT)).model
    grids = bind_images(model, table.frame["file"].to_list()).features
    peer = MLPClassifier(max_iter=1000, random_state=0).fit(grids[~is_test], targets[~is_test])

    rng, clean = np.random.default_rng(0), greys[is_test]
    noise, flips = rng.normal(size=clean.shape), rng.random(clean.shape)
    cases = {
        "Clean (goal: 0.93)": clean,
        "Dark on light": 1 - clean,
        "Gaussian noise, deviation 0.1": clean + 0.1 * noise,
        "Gaussian noise, deviation 0.2": clean + 0.2 * noise,
        "5% of pixels flipped": np.where(flips < 0.05, 1 - clean, clean),
        "10% of pixels flipped": np.where(flips < 0.1, 1 - clean, clean),
    }
    rows = []
    for name, case in cases.items():
        images = [encode_png(grey) for grey in case]
        labels = np.array(model.schema.classes, int)[compute_outputs(model, images).argmax(axis=1)]
        peer_labels = peer.predict(bind_images(model, images).features)
        rows.append(
            [name, np.mean(labels == targets[is_test]), np.mean(peer_labels == targets[is_test])]
        )
    header = ["Every fifth digit", "Neurode", "scikit-learn's MLP on the same grid"]
    print_table("mnist_5k through the 8x10 grid: accuracy", header, rows)


def measure_simulated_driving() -> None:
    model = train_on_table(
        read_archive(steering.build_archive(600, seed=0)), TrainSpec(**steering.SETTINGS)
    ).model
    drivers: dict[str, Callable[[bytes], float]] = {
        "960-4-30 network": lambda frame: float(compute_outputs(model, [frame])[0, 0]),
        "Wheel held straight": lambda frame: 0.0,
    }
    rows = []
    for name, steer in drivers.items():
        drives = [steering.simulate_drive(steer, metres=1000, seed=seed) for seed in range(1, 6)]
        rows.append([name, sum(map(len, drives)), max(map(max, drives))])
    title = f"Five unseen roads of 1,000 m, with the verge {steering.HALF_WIDTH} m from the centre"
    print_table(title, ["Driver", "Metres driven", "Furthest from the centre"], rows)


def measure_recorded_driving(directory: Path) -> None:
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV

    frame = pl.read_csv(directory / "steering_30x32.csv.gz")
    pixels, targets = frame.drop("frame", "steering").to_numpy() / 255, frame["steering"].to_numpy()
    block = np.arange(len(frame)) // 100
    is_test = block % 5 == 4
    labels = {"steering": targets, "block": block, "split": np.where(is_test, "test", "train")}
    table = build_image_table(pixels.reshape(-1, 30, 32), pl.DataFrame(labels))
    trained = train_on_table(table, TrainSpec(**steering.SETTINGS, split=SPLIT, group="block"))
    ridge = GridSearchCV(
        Ridge(), {"alpha": np.logspace(-1, 4, 11)}, scoring="neg_mean_squared_error", cv=8
    ).fit(pixels[~is_test], targets[~is_test])
    predictions = {
        "960-4-30 network": compute_outputs(
            trained.model, table.frame["file"].filter(is_test).to_list()
        )[:, 0],
        "Ridge regression, tuned by blocks": ridge.predict(pixels[is_test]),
        "The training mean": targets[~is_test].mean(),
    }
    print_table(
        "steering_30x32, frames 400-499 and 900-999 held out",
        ["", "RMSE"],
        [
            [name, np.sqrt(np.mean((predicted - targets[is_test]) ** 2))]
            for name, predicted in predictions.items()
        ],
    )


def main() -> None:
    directory = create_parser(__doc__).parse_args().data
    measure_digits(directory)
    measure_simulated_driving()
    measure_recorded_driving(directory)


if __name__ == "__main__":
    main()

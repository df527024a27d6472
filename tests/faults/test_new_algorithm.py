"""Follows "Adding an algorithm" in docs/architecture.md, on a copy of the source tree."""

import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from neurode.registry.transfer import build_version_file
from neurode.state import pack_state, unpack_state
from tests.api.loans import assert_problem
from tests.interop.onnx_runtime import assert_onnx_predictions
from tests.support.server import SOURCE_DIRECTORY, Server

ROOT = SOURCE_DIRECTORY.parent


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    for name in ("service", "migrations"):
        shutil.copytree(ROOT / name, root / name)
    shutil.copy(ROOT / "tests/algorithms/softmax.py", root / "service/neurode/algorithms")
    return root / "service"


def test_a_new_algorithm_trains_serves_exports_and_imports(source_directory, tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    frame = pl.DataFrame({"x": x, "y": y, "side": np.where(x > y, "right", "left")})
    rows = [{"x": 2.0, "y": -1.0}, {"x": -1.0, "y": 2.0}]
    with Server(tmp_path, prefix=["env", f"PYTHONPATH={source_directory}"]) as server:
        api = server.api
        assert "softmax" in [
            item["name"] for item in api.expect_success(api.get("/v1/algorithms"))["items"]
        ]
        job = api.train("original", frame, target="side", algorithm="softmax")
        assert job["metrics"]["accuracy"] > 0.9
        predictions = api.predict("original", rows)
        assert [prediction["label"] for prediction in predictions] == ["right", "left"]

        file = api.get("/v1/models/original/versions/1/export").content
        api.expect_success(api.post("/v1/models/copy/import", content=file))
        assert api.predict("copy", rows) == predictions

        _, _, details, packed = file.split(b"\n", 3)
        state = unpack_state(packed)
        state["model"]["state"]["weights"] = np.zeros((1, 2))
        response = api.post(
            "/v1/models/copy/import", content=build_version_file(details, pack_state(state))
        )
        assert "its weights" in assert_problem(response, 422, "invalid_version_file")

        graph = api.get("/v1/models/copy/versions/1/weights?format=onnx").content
        assert_onnx_predictions(graph, rows, predictions)


def test_the_shared_suites_cover_a_new_algorithm(source_directory):
    suites = ["algorithms/test_invariants", "interop/test_onnx", "interop/test_transfer"]
    command = [sys.executable, "-m", "pytest", "-v", "-k", "softmax-classification"]
    command += ["-p", "no:cacheprovider", "-o", f"pythonpath='{source_directory}' ."]
    paths = [f"tests/{suite}.py" for suite in suites]
    result = subprocess.run(command + paths, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert all(f"{path}::" in result.stdout for path in paths)

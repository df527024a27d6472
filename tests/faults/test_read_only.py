"""Starting where little or nothing is writable, or where kernels cannot be compiled."""

import shutil

import httpx

from neurode.kernels.cache import get_cache_directory
from tests.api.loans import generate_applicants, train_loan_model
from tests.permissions import ENFORCE_FILE_MODES, make_read_only
from tests.support.server import SOURCE_DIRECTORY, Process, Server, find_free_port
from tests.support.waiting import wait_until


def test_a_read_only_home_package_and_cache_train_and_serve(api, name, tmp_path):
    train_loan_model(api, name)  # populates the cache that is copied below
    image = tmp_path / "image"
    shutil.copytree(SOURCE_DIRECTORY, image / "service")
    shutil.copytree(SOURCE_DIRECTORY.parent / "migrations", image / "migrations")
    shutil.copytree(get_cache_directory(), image / ".cache/neurode/kernels")
    make_read_only(image)
    variables = [f"HOME={image}", f"PYTHONPATH={image}/service"]
    variables += ["XDG_CACHE_HOME=", "NEURODE_CACHE_DIR="]
    with Server(tmp_path, prefix=[*ENFORCE_FILE_MODES, "env", *variables]) as server:
        train_loan_model(server.api, name)
        assert server.api.predict(name, generate_applicants()) == api.predict(
            name, generate_applicants()
        )


def test_a_read_only_home_without_a_database_url_is_rejected_with_the_cause(tmp_path):
    (home := tmp_path / "home").mkdir(mode=0o500)
    prefix = [*ENFORCE_FILE_MODES, "env", f"HOME={home}", "XDG_DATA_HOME="]
    with Process(["serve", "--port", "0"], tmp_path / "log", prefix) as server:
        assert server.process.wait(60) == 2
    [message] = server.log.read_text().splitlines()
    assert "Permission denied" in message and "NEURODE_DATABASE_URL" in message


def test_a_compilation_failure_is_reported_with_its_cause(tmp_path):
    shutil.copytree(SOURCE_DIRECTORY, tmp_path / "service")
    shutil.copytree(SOURCE_DIRECTORY.parent / "migrations", tmp_path / "migrations")
    kernels = tmp_path / "service/neurode/kernels/region.py"
    kernels.write_text(kernels.read_text().replace("    return ", "    return undefined_name, "))
    port, prefix = find_free_port(), ["env", f"PYTHONPATH={tmp_path}/service"]
    arguments = ["serve", "--port", str(port), "--trainers", "0"]
    settings = {"database_url": f"sqlite:///{tmp_path}/neurode.db", "cache_dir": tmp_path / "cache"}
    with Process(arguments, tmp_path / "log", prefix, **settings) as server:
        wait_until(lambda: "undefined_name" in server.log.read_text())
        response = httpx.get(f"http://127.0.0.1:{port}/health/ready", trust_env=False)
    assert (response.status_code, response.json()["code"]) == (503, "compilation_failed")

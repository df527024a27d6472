"""The environment that docker-compose.yml gives each container."""

from pathlib import Path

import yaml

SERVICES = yaml.safe_load((Path(__file__).parents[1] / "docker-compose.yml").read_text())[
    "services"
]


def test_the_env_file_reaches_the_api_and_the_workers():
    for name in ("api", "worker"):
        assert SERVICES[name]["env_file"] == [{"path": ".env", "required": False}]


def test_only_the_api_gets_the_admin_key():
    assert SERVICES["api"]["environment"]["NEURODE_ADMIN_KEY"].startswith("${NEURODE_ADMIN_KEY")
    assert SERVICES["worker"]["environment"]["NEURODE_ADMIN_KEY"] == ""
    assert "env_file" not in SERVICES["database"]

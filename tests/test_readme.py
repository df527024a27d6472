"""The README's own commands, against a real server."""

import json
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_quick_start_gets_an_explained_prediction(server, tmp_path):
    script = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    script = script.replace("http://127.0.0.1:8000", server.url)
    script = script.replace(".venv/bin/neurode", f"{sys.executable} -m neurode")
    options = {"cwd": tmp_path, "env": server.environment, "capture_output": True, "check": True}
    stdout = subprocess.run(["bash", "-euo", "pipefail", "-c", script], **options).stdout
    assert json.loads((tmp_path / "job.json").read_text())["metrics"]["auc"] > 0.95
    (prediction,) = json.loads(stdout)["predictions"]
    assert prediction["label"] == "no"
    assert prediction["reasons"][0]["column"] == "loan"


def test_every_link_in_the_docs_resolves():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_architecture_page_names_files_and_symbols_that_exist():
    package, page = ROOT / "service" / "neurode", (ROOT / "docs" / "architecture.md").read_text()
    for path in re.findall(r"`([\w/]+\.py)`", page):
        assert (package / path).exists() or (ROOT / path).exists(), path
    references = re.findall(r"`(\w+)[.\w]*`\s+\(`([\w/]+\.py)`\)", page)
    assert len(references) > 10
    for symbol, path in references:
        assert re.search(rf"(class|def) {symbol}\b", (package / path).read_text()), symbol

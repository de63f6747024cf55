import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from aqcal.cli.parser import parsed

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GENERATED = runpy.run_path(ROOT / "docs/generate.py")["PAGES"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.parent.name == "tutorials"], ids=lambda page: page.stem
)
def test_a_tutorial_runs_as_written(page, tmp_path):
    script = [*blocks(page, "sh"), *(f"python -c {shlex.quote(code)}" for code in blocks(page, "python"))]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["bash", "-ec", "\n".join(script)]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_examples_of_the_api_run_in_order(tmp_path, monkeypatch, services):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(ROOT / "docs/api.md", "python")), names)
    assert names["again"].summary() == names["calibration"].summary()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if line.startswith("aqcal "):
            parsed(shlex.split(line.partition("||")[0], comments=True)[1:])
    for code in blocks(page, "python"):
        compile(code, page.name, "exec")
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("name", GENERATED)
def test_a_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == GENERATED[name](), "run: make docs"

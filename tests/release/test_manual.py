"""The manual says what the code does. Its examples run as they are written, but for one update of small networks."""

import operator
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import surefoot
from surefoot._cli.main import main
from surefoot.recipes._shared import NATURAL_DEFAULTS

import reference
from support.build import SMALL
from support.grids import mainly

ROOT = Path(__file__).parents[2]
SHORT = ["--steps", "1", "--num-envs", "2", "--rollout-steps", "100"]
SHORTER = {"train": SHORT, "tune": SHORT, "clone": ["--steps", "400", "--rounds", "1", "--gradient-steps", "100"]}
SHORTER["assess"] = ["--episodes", "2"]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if BLOCK.search(page.read_text())]
MAIN_NAMES = ["getting-started", "logs", "design", "plants", "controllers", "review", "machine", "rig"]
MAIN_PAGES = [ROOT / "README.md", *(ROOT / "docs" / f"{name}.md" for name in MAIN_NAMES)]
# Several pages begin with this command. The first one runs it, and the others get a copy of its folder.
TRAIN_HEATER = "surefoot train trpo-diff heater:task --base pid --out runs/heater"


@pytest.fixture(scope="module")
def heater_run(tmp_path_factory):
    return tmp_path_factory.mktemp("manual") / "heater"


def train_heater(kept, monkeypatch):
    assert Path("heater.py").exists()
    if kept.exists():
        shutil.copytree(kept, "runs/heater")
    else:
        run_command(TRAIN_HEATER, monkeypatch)
        shutil.copytree("runs/heater", kept)


def shortened(code):
    code = re.sub(r"steps=[\d_]+", "steps=1", code)
    code = code.replace("design(task, out=", "design(task, structure='pid', out=")  # the demo's test climbs it all
    code = re.sub("base=pid(?!, steps)", "base=pid, steps=1", code)
    return re.sub('("trpo-model".*steps=1)', r"\1, model_updates=1", code)


def run_command(line, monkeypatch):
    program, *words = shlex.split(line, comments=True)
    if program == "surefoot":
        # After one update a policy may well break its limits, so the commands that follow take it all the same.
        is_judged = words[0] in ("eval", "assess", "export") and "--best" not in words
        assert main(words + SHORTER.get(words[0], []) + ["--last"] * is_judged) in (0, int(is_judged)), line
    elif program == "cc":
        subprocess.run([program, *words], check=True)
    elif program == "cd":
        monkeypatch.chdir(words[0])
        monkeypatch.syspath_prepend(Path.cwd())  # as for a script that is run there
    elif program == "make":
        assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
    elif program == "pip":
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        assert set(re.findall(r"\w+", words[1])) <= extras.keys()
    else:  # a benchmark, which would take hours
        assert program == ".venv/bin/python" and (ROOT / words[0]).is_file()


@pytest.mark.parametrize("page", mainly(MAIN_PAGES, PAGES), ids=lambda page: page.stem)
def test_a_page_s_examples_run(page, heater_run, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("SUREFOOT_CORES", "1")
    for name, value in SMALL.items():
        monkeypatch.setitem(NATURAL_DEFAULTS, name, value)
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            script = tmp_path / "example.py"
            script.write_text(shortened(code))
            names = runpy.run_path(str(script), names)
        elif language == "sh":
            for line in code.splitlines():
                if line == TRAIN_HEATER:
                    train_heater(heater_run, monkeypatch)
                else:
                    run_command(line, monkeypatch)
        elif language == "yaml":
            Path("config.yaml").write_text(code)
            if " config.yaml" not in page.read_text():
                run = surefoot.train(**surefoot.read_config("config.yaml"), steps=1, rollout_steps=128)
                assert run.metrics[0]["episode/length"] == 100
        elif language == "text":  # an excerpt of a PID's C
            surefoot.export(surefoot.load("runs/heater")._base, "excerpt.c")
            assert set(code.splitlines()) <= {line.strip() for line in Path("excerpt.c").read_text().splitlines()}
        elif language == "c":
            Path("example.c").write_text(f'#include "heat.h"\nint main(void) {{\n{code}return status;\n}}\n')
            subprocess.run("cc example.c heat.c -o example -lm && ./example", shell=True, check=True)
        else:
            assert language == "toml" and code in Path("space.toml").read_text()


def test_the_reference_is_what_the_code_says():
    assert [path.name for path, text in reference.pages().items() if path.read_text() != text] == [], "make reference"


def test_the_architecture_page_has_every_module_in_the_order_of_the_layers():
    contract, *_ = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    page = (ROOT / "docs" / "architecture.md").read_text().partition("## Layers")[2].partition("\n## ")[0]
    listed = [name for row in re.findall(r"^\| (`.*?) \|", page, re.MULTILINE) for name in re.findall(r"\w+", row)]
    assert listed == re.findall(r"\w+", " ".join(contract["layers"][1:]))


def test_each_equation_of_the_paper_stands_beside_something_that_exists():
    section = (ROOT / "docs" / "maths.md").read_text().partition("## The paper")[2].partition("\n## ")[0]
    names = re.findall(r"`([a-z]+\.[\w.]+)`", section)
    assert len(names) > 10 and all(operator.attrgetter(name)(surefoot) for name in names)

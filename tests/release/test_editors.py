"""What an editor, a type checker and `help` are told."""

import inspect
import re
import runpy
import textwrap
from pathlib import Path

import pytest
from mypy import api

import surefoot
from surefoot.recipes._shared import NATURAL_DEFAULTS

import signatures
from support.build import SMALL

ROOT = Path(__file__).parents[2]
SCRIPT = """
import gymnasium
import surefoot

box = gymnasium.spaces.Box(-1, 1)
surefoot.train("trpo", "CartPole-v1", steps=100, max_kl="linear:0.02,0", gamma=1, hidden=[8, 8], memory=None)
surefoot.train(lambda own=1: surefoot.recipes.trpo(max_kl=0.1), "CartPole-v1", own=2)
surefoot.Learner("ppo", box, box, clip=0.1, callback=print)
surefoot.train("trpo", "CartPole-v1", max_kI=0.01)  # wrong
surefoot.train("trpo", "CartPole-v1", num_envs="four")  # wrong
surefoot.train_seeds("trpo", "CartPole-v1", seeds=[0], hidden=[8.5])  # wrong
surefoot.Learner("trpo", box, box, workers=2)  # wrong
surefoot.recipes.trpo(clip=0.2)  # wrong
surefoot.recipes.ppo(epochs=2.5)  # wrong
surefoot.recipes.cpo()  # wrong
"""


def test_the_written_signatures_are_what_the_code_says():
    stale = [path.name for path, text in signatures.files().items() if path.read_text("utf-8") != text]
    assert not stale, "make reference"


def test_a_misspelt_or_mistyped_setting_is_a_type_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MYPYPATH", str(ROOT / "src"))
    (script := tmp_path / "script.py").write_text(SCRIPT)
    # Reading JAX and the other libraries too would take a minute.
    output = api.run([str(script), "--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"])[0]
    wrong = {number for number, line in enumerate(SCRIPT.split("\n"), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"script\.py:(\d+): error", output))) == wrong, output


def public(module):
    for name in module.__all__:
        if inspect.ismodule(value := getattr(module, name)):
            yield from public(value)
        elif inspect.isclass(value) or inspect.isfunction(value):
            yield name, value


PUBLIC = dict(public(surefoot))
EXAMPLES = {
    name: code for name, x in PUBLIC.items() for code in re.findall(r"```python\n(.*?)```", x.__doc__, re.DOTALL)
}


def test_every_public_function_describes_its_arguments_and_its_result():
    lacking = [
        f"{name}: {word}"
        for name, function in PUBLIC.items()
        if inspect.isfunction(function)
        for word in [*inspect.signature(function).parameters, "Returns"]
        if f"{word}:" not in function.__doc__
    ]
    assert not lacking and all(len(x.__doc__) > 20 for x in PUBLIC.values())
    assert {"train", "evaluate", "Learner", "Algorithm", "trust_region_step"} <= EXAMPLES.keys()


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_docstring_s_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for key, value in SMALL.items():
        monkeypatch.setitem(NATURAL_DEFAULTS, key, value)
    code = re.sub(r"steps=[\d_]+", "steps=1", textwrap.dedent(EXAMPLES[name]))
    (tmp_path / "example.py").write_text(code)
    assert runpy.run_path("example.py").keys() & {"surefoot", "optim", "returns", "schedules"}

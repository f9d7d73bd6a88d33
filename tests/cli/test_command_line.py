import contextlib
import inspect
import json
import os
import pty
import re
import shlex
import subprocess
import sys

import pytest

from surefoot import recipes
from surefoot._cli.main import build_parser, main
from surefoot._settings.recipe import RECIPE_SETTINGS
from surefoot._settings.run import ALL_SETTINGS
from surefoot._workflows.training.request import make_plan

TINY = "--steps 32 --num-envs 2 --rollout-steps 8 --hidden 8 --critic-hidden 8"
OWN_CODE = """
import pathlib
import equinox as eqx
import gymnasium as gym
import surefoot

pathlib.Path("imported").touch()
gym.register("Own-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=5)

def network(inputs, outputs, key):
    return eqx.nn.Linear(inputs, outputs, key=key)

def doubled(env):
    return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)

def recipe(limit: float = 0.1):
    return surefoot.recipes.trpo(max_kl=limit)

class Broken(gym.Env):
    def __init__(self):
        raise KeyError("no licence")
"""


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own.py").write_text(OWN_CODE)


def process(command):
    return subprocess.run([sys.executable, "-m", *shlex.split(command)], text=True, capture_output=True)


def test_train_then_eval(capsys, tmp_path):
    for _ in range(2):
        assert main(f"train trpo CartPole-v1 {TINY} --max_kl=linear:0.02,0 --no-normalize-rewards".split()) == 0
    out, err = capsys.readouterr()
    assert "surefoot eval runs/trpo-CartPole-v1-2" in out
    assert re.search(r"step 32 +return \S+ +KL 0.\d+ +[\d,]+ steps/s +0:00:00 left", err) and "\x1b" not in err
    record = json.loads((tmp_path / "runs/trpo-CartPole-v1-1/run.json").read_text())
    assert record["recipe_settings"]["max_kl"] == "linear:0.02,0.0" and not record["settings"]["normalize_rewards"]
    assert main(["eval", "runs/trpo-CartPole-v1-1", "--episodes", "3", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert len(result["returns"]) == 3 and result["mean"] == pytest.approx(sum(result["returns"]) / 3)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "Name a command"),
        ("trian", "Did you mean 'train'"),
        ("train trpo", "The env is missing"),
        ("train trpo CartPole-v1 --maxkl 1", "--max-kl"),
        ("train trpo CartPole-v1 --steps many", "steps must be a whole number"),
        ("train trpo CartPole-v1 --max-kl -1", "above 0"),
        ("train trpo CartPole-v1 --clip 0.1", "does not use"),
        ("train trpo CartPole-v1 --env-kwargs g=1", "JSON object"),
        ("train trpo CartPole-v1 extra", "Unexpected argument 'extra'"),
        ("train json:recipe CartPole-v1", "has no 'recipe'"),
        ("eval nowhere", "no run at nowhere"),
        ("eval nowhere --episode 3", "Did you mean '--episodes'"),
    ],
)
def test_a_mistake_exits_2_with_a_short_message(command, message, capsys, tmp_path):
    assert main(command.split()) == 2
    out, err = capsys.readouterr()
    assert not out and message in err and len(err.splitlines()) == 1
    assert not (tmp_path / "runs").exists()


def test_help_does_not_import_the_numerical_libraries():
    for command in ("--help", "train trpo --help"):
        result = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "surefoot", *command.split()], capture_output=True, text=True
        )
        assert result.returncode == 0 and "usage: surefoot" in result.stdout
        assert not re.search(r"\| +(jax|numpy|gymnasium)$", result.stderr, re.MULTILINE)


def test_every_command_has_help_and_shows_each_setting_as_written():
    pages = {name: parser.format_help() for name, parser in build_parser()[1].items()}
    assert all(f"usage: surefoot {name}" in page for name, page in pages.items())
    unwrapped = "".join(pages["train"].split())
    assert [name for name, setting in ALL_SETTINGS.items() if "".join(setting.help.split()) not in unwrapped] == []


@pytest.mark.parametrize("name", recipes._BY_NAME)
def test_the_help_of_a_recipe_has_its_own_flags_and_defaults(name, capsys):
    with pytest.raises(SystemExit):
        main(["train", name, "--help"])
    page = capsys.readouterr().out
    own = inspect.signature(recipes._BY_NAME[name]).parameters
    shown = {flag.replace("-", "_") for flag in re.findall(r"^  --([a-z0-9-]+)", page, re.MULTILINE)}
    assert shown & RECIPE_SETTINGS.keys() == own.keys() and {"steps", "hidden"} <= shown
    plan = make_plan(name, None, {"cost_limits": "cost=1"} if "cost_limits" in own else {})
    assert f"side by side. (default: {plan.run.num_envs})" in page
    assert "critic_batch" not in own or f"minibatches. (default: {own['critic_batch'].default})" in " ".join(
        page.split()
    )


@pytest.mark.parametrize("name", recipes._BY_NAME)
def test_the_help_of_a_recipe_lists_no_false_length_and_no_refused_term(name, capsys):
    with pytest.raises(SystemExit):
        main(["train", name, "--help"])
    page = " ".join(capsys.readouterr().out.split())
    assert ("--extra-terms" in page) == (name not in ("cem", "retrace-q"))
    limits = {"cost_limits": "cost=1"} if "--cost-limits" in page else {}
    plan = make_plan(name, None, limits)
    for setting, taken in zip(["steps", "rollout-steps"], plan._lengths(77, plan.run.num_envs), strict=True):
        stated = re.search(rf"--{setting} N [^(]*\(default: (.*?)\)", page)[1]
        assert not stated.isdigit() or int(stated) == taken


def test_own_code_trains_and_a_folder_never_imports_it(tmp_path):
    flags = "--limit linear:0.04,0 --policy-network own:network --wrappers own:doubled --out run"
    assert process(f"surefoot train own:recipe own:Own-v0 {TINY} {flags}").returncode == 0
    assert [json.loads(line)["policy/max_kl"] for line in (tmp_path / "run/metrics.jsonl").open()] == [0.04, 0.02]
    (tmp_path / "imported").unlink()
    refused = process("surefoot eval run --json")
    assert refused.returncode == 2 and not (tmp_path / "imported").exists()
    assert json.loads(process(refused.stderr.splitlines()[-1]).stdout)["mean"] == 10


def test_a_fault_in_the_user_s_environment_shows_its_traceback(capsys):
    assert main(["train", "trpo", "own:Broken"]) == 2
    assert 'raise KeyError("no licence")' in capsys.readouterr().err


@pytest.mark.long
def test_a_terminal_gets_a_live_display():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "surefoot", "train", "trpo", "CartPole-v1", *TINY.split()]
    shown = b""
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"}):
        os.close(terminal)
        with contextlib.suppress(OSError):  # how Linux reports that the other end has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert b"\x1b[" in shown and b"steps/s" in shown and b"left" in shown

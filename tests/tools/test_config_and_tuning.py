import json
import sys
import time

import pytest

import surefoot
from surefoot._cli.main import main
from surefoot.errors import SettingError

from support.build import SMALL
from support.envs import Counter, JaxTarget

WANTED = {"max_kl": 0.001, "hidden": [8], "env_kwargs": {"g": 0.002}}
TEXTS = {
    "toml": "max-kl = 1e-3  # é\nhidden = [8]\n[env_kwargs]\ng = 2e-3\n",
    "yaml": "max-kl: 1e-3  # é\nhidden: [8]\nenv_kwargs:\n  g: 2e-3\n",
    "json": '{\n"max-kl": 1e-3, "hidden": [8], "env_kwargs": {"g": 2e-3}}\n',
}
LAUGHS = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}, *a{n}]}}\n" for n in range(40))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("suffix", TEXTS)
def test_files_as_people_save_them(suffix, encoding, tmp_path):
    (path := tmp_path / f"config.{suffix}").write_bytes(TEXTS[suffix].replace("\n", "\r\n").encode(encoding))
    assert surefoot.read_config(path) == WANTED


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "seed: !!python/object/apply:os.getpid []", "could not determine a constructor"),
        ("a.yaml", LAUGHS, "more than 10,000 values"),
        ("a.yaml", "a: &a [*a]", "nested more than|more than 10,000"),
        ("a.yaml", "a: " + "[" * 30_000, "nested more than 16"),
        ("a.json", "[" * 30_000, "nested more than 16"),
        ("a.toml", "a = " + "[" * 30_000, "nested more than 16"),
        ("a.toml", "a." * 30_000 + "a = 1", "nested more than 16"),
        ("a.toml", "#" * 70_000, "larger than 64 KiB"),
        ("a.yaml", "seed: 1\nseed: 2", "'seed' is given twice"),
        ("a.json", '{"max-kl": 1, "max_kl": 2}', "'max_kl' is given twice"),
        ("a.toml", "seed = 1\nhidden = [", "Invalid"),
        ("a.json", "[1]", "must hold names"),
        ("a.yaml", "steps: 1\nseed:\xa01\ngamma: 1", "Line 2 has a no-break space"),
        ("a.toml", "seed =\xa01", "Line 1 has a no-break space"),
        ("a.ini", "", "must end in"),
        ("a.yaml", "env: os:getpid", "cannot name code of your own"),
        ("a.yaml", "wrappers: [{'builtins:print': {end: x}}]", "only to a subclass of gymnasium.Wrapper"),
    ],
    ids=lambda value: value[:20],
)
@pytest.mark.usefixtures("no_garbage_collection")
def test_bad_files_are_refused_quickly(name, text, message, tmp_path):
    (tmp_path / name).write_text(text, "utf-8")
    began = time.thread_time()
    with pytest.raises(SettingError, match=message):
        surefoot.read_config(tmp_path / name)
    assert time.thread_time() - began < 2


@pytest.mark.parametrize(
    "text",
    [
        "a: &a [*a]",
        "a: &a [" + "*a," * 2_000 + "]",
        "a: &a {x: *a, " + "".join(f"k{n}: 1, " for n in range(2_000)) + "}",
    ],
    ids=["narrow", "wide", "with many keys"],
)
@pytest.mark.usefixtures("no_garbage_collection")
def test_an_alias_that_holds_itself_is_refused_quickly_under_any_recursion_limit(text, tmp_path):
    (tmp_path / "a.yaml").write_text(text, "utf-8")
    usual_limit = sys.getrecursionlimit()
    sys.setrecursionlimit(50_000)  # as some libraries do when they are imported
    try:
        began = time.thread_time()
        with pytest.raises(SettingError, match="more than 10,000 values"):
            surefoot.read_config(tmp_path / "a.yaml")
        assert time.thread_time() - began < 2
    finally:
        sys.setrecursionlimit(usual_limit)


def test_flags_override_a_config_whose_wrappers_and_kwargs_reach_the_environment(tmp_path, capsys):
    config = tmp_path / "config.yaml"
    out = tmp_path / "run"
    config.write_text(
        "algorithm: cem\nenv: CartPole-v1\npopulation: 9\nsteps: 1\nenv-kwargs: {sutton_barto_reward: true}\n"
        "wrappers:\n- gymnasium.wrappers:TimeLimit: {max_episode_steps: 3}\n"
    )
    assert main(["train", "--config", str(config), "--population", "4", "--out", str(out)]) == 0
    line = json.loads((out / "metrics.jsonl").read_text())
    assert (line["episode/count"], line["episode/length"], line["episode/return"]) == (4, 3, 0)

    assert main(["eval", str(out), "--json"]) == 2
    wrapper = 'gymnasium.wrappers:TimeLimit={"max_episode_steps": 3}'
    assert f"--wrappers '{wrapper}'" in capsys.readouterr().err
    assert main(["eval", str(out), "--json", "--wrappers", wrapper]) == 0
    assert set(json.loads(capsys.readouterr().out)["lengths"]) == {3}

    config.write_text("max-kk: 0.1")
    assert main(["train", "--config", str(config), "trpo", "CartPole-v1"]) == 2
    assert "Did you mean 'max_kl'" in capsys.readouterr().err


def test_tuning_prunes_resumes_and_writes_a_config(tmp_path, monkeypatch):
    monkeypatch.setenv("SUREFOOT_CORES", "1")
    env = JaxTarget()
    updates = []
    space = {"learning_rate": {"low": 1e-5, "high": 0.05, "log": True}, "hidden": [[8]], "gamma": 0.5}
    options = {"seeds": [0, 1], "episodes": 20, "out": tmp_path, "steps": 640, "critic_hidden": SMALL["critic_hidden"]}
    options |= {"num_envs": 64, "rollout_steps": 1}

    def interrupt(report):
        updates.append(report)
        if len(updates) == 25:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        surefoot.tune("a2c", env, space, trials=6, callback=interrupt, **options)
    result = surefoot.tune("a2c", env, space, trials=6, **options)
    done, interrupted, again, *rest = result.study.trials
    assert (done.state.name, interrupted.state.name) == ("COMPLETE", "FAIL") and again.params == interrupted.params
    pruned = [trial for trial in rest if trial.state.name == "PRUNED"]
    assert len(rest) == 4 and pruned and all(len(trial.intermediate_values) == 1 for trial in pruned)

    settings = surefoot.read_config(result.config)
    assert settings["gamma"] == 0.5 and settings["learning_rate"] == result.settings["learning_rate"]
    policies = [surefoot.train("a2c", env, seed=seed, **settings).policy for seed in (0, 1)]
    scores = [surefoot.evaluate(policy, env, episodes=20, seed=seed).mean for seed, policy in enumerate(policies)]
    assert result.score == pytest.approx(sum(scores) / 2)
    with pytest.raises(SettingError, match="holds another search"):
        surefoot.tune("a2c", env, space | {"gamma": 0.6}, **options)


def test_trials_are_scored_on_the_evaluation_environment(monkeypatch):
    monkeypatch.setenv("SUREFOOT_CORES", "1")
    options = {"trials": 1, "seeds": [0], "steps": 1, "population": 4, "eval_every": 1, "eval_env": lambda: Counter(7)}
    assert surefoot.tune("cem", Counter, {"elite_fraction": [0.5]}, **options).score == 7


@pytest.mark.long
def test_the_command_tunes_in_parallel(tmp_path, capsys):
    (tmp_path / "space.toml").write_text("elite-fraction = {low = 0.2, high = 0.8}\npopulation = 4\n")
    words = ["tune", "cem", "CartPole-v1", "--space", str(tmp_path / "space.toml"), "--out", str(tmp_path)]
    assert main([*words, "--trials", "3", "--seeds", "0", "--steps", "1", "--episodes", "1"]) == 0
    output, progress = capsys.readouterr()
    assert progress.count("Trial ") == 3 and f"--config {tmp_path / 'best.yaml'}" in output


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"max_kk": [0.1]}, "Did you mean 'max_kl'"),
        ({"gamma": {"low": 0.9, "high": 1.5}}, "gamma must be"),
        ({"max_kl": {"low": 0.1, "hihg": 1}}, "Did you mean 'high'"),
        ({"max_kl": {"low": 0, "high": 1, "log": True}}, "low above 0"),
        ({"cg_steps": {"low": 1.5, "high": 3}}, "whole number"),
        ({"max_kl": 0.1}, "nothing to search"),
    ],
)
def test_a_bad_space_is_refused_before_any_training(space, message, tmp_path):
    with pytest.raises(SettingError, match=message):
        surefoot.tune("trpo", "CartPole-v1", space, out=tmp_path / "search")
    assert not list(tmp_path.iterdir())

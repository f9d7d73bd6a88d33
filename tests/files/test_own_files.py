"""No command replaces a file that Surefoot did not write, and no secret reaches one that it does."""

import csv
import json
from functools import partial

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

import surefoot
from surefoot._cli.main import main
from surefoot._files import storage
from surefoot._settings.secrets import is_secret
from surefoot.errors import RunFolderError, SettingError

from support.build import SMALL, quick_train
from support.envs import Counter

SECRET = "made-up-7431"


def first(obs):
    return 0


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return quick_train("a2c", Counter, out=tmp_path_factory.mktemp("run"))


def recorded():
    return surefoot.evaluate(first, Counter, episodes=1, record=True)


WRITERS = {
    "a.csv": lambda run, out: surefoot.save_episodes(recorded(), out),
    "a.parquet": lambda run, out: surefoot.save_episodes(recorded(), out),
    "a.png": lambda run, out: surefoot.plot_episodes(recorded(), out),
    "a.pdf": lambda run, out: surefoot.plot_episodes(recorded(), out),
    "a.svg": lambda run, out: surefoot.plot(run.folder, out),
    "a.html": lambda run, out: surefoot.assess({"first": first}, Counter, workers=1, out=out),
    "a.safetensors": lambda run, out: surefoot.save(run.policy, out),
    "a.onnx": lambda run, out: surefoot.export(run.policy, out),
    "a.c": lambda run, out: surefoot.export(run.policy, out),
    "a.gif": lambda run, out: surefoot.evaluate(first, "CartPole-v1", episodes=1, video=out),
    "a.mp4": lambda run, out: surefoot.evaluate(first, "CartPole-v1", episodes=1, video=out),
}


@pytest.mark.parametrize("name", WRITERS)
def test_an_output_replaces_an_earlier_one_and_nothing_else(name, run, tmp_path):
    write = partial(WRITERS[name], run, tmp_path / name)
    path = tmp_path / name
    path.write_text("my only copy")
    with pytest.raises(SettingError, match="would be replaced"):
        write()
    assert [each.read_text() for each in tmp_path.iterdir()] == ["my only copy"]
    path.unlink()
    write()
    before = path.stat().st_ino
    write()
    assert path.stat().st_ino != before


def test_what_only_resembles_an_output_is_kept(run, tmp_path):
    save_file({"weight": np.ones(2)}, tmp_path / "torch.safetensors")
    for path in (tmp_path / "torch.safetensors", run.folder / "checkpoint.safetensors"):
        with pytest.raises(SettingError, match="would be replaced"):
            surefoot.save(run.policy, path)
    source = surefoot.export(run.policy, tmp_path / "pump.c")
    exported = source.read_text()
    for edited in (exported + "int mine;\n", exported.replace("return PUMP_OK", "return 7")):
        source.write_text(edited)
        with pytest.raises(SettingError, match="would be replaced"):
            surefoot.export(run.policy, source)


@pytest.mark.parametrize(
    "name", ["checkpoint.safetensors", "checkpoint.previous.safetensors", "best.safetensors", "reserved.json", ".lock"]
)
def test_a_run_does_not_begin_among_files_that_it_would_replace(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(RunFolderError, match=name):
        quick_train("a2c", Counter, out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_another_program_s_events_and_a_user_s_config_are_kept(tmp_path):
    (events := tmp_path / "run" / "tensorboard" / "events.out.tfevents.1.host").parent.mkdir(parents=True)
    events.write_text("mine")
    quick_train("a2c", Counter, out=tmp_path / "run", tensorboard=True)
    assert events.read_text() == "mine"
    for name in ("best.yaml", "study.jsonl"):
        (path := tmp_path / name / name).parent.mkdir()
        path.write_text("mine")
        with pytest.raises(SettingError, match="would be replaced"):
            surefoot.tune("a2c", Counter, {"gamma": [0.9]}, out=path.parent)
        assert path.read_text() == "mine"


def test_a_controller_s_name_stays_one_cell_and_no_formula(tmp_path):
    path = surefoot.save_episodes({"pi\r=1+1;@2": recorded()}, tmp_path / "steps.csv")
    with path.open(newline="") as file:
        assert [row[0] for row in csv.reader(file)][1:] == ["pi\r'=1+1;'@2"] * 3


def test_arrays_of_any_type_read_back_and_a_record_that_would_not_is_refused(tmp_path, monkeypatch):
    arrays = {"z": np.array([[1 + 2j]]), "w": np.complex64(3j), "small": np.ones(3, jnp.float8_e4m3fn)}
    storage.write_arrays(path := tmp_path / "a.safetensors", arrays, {})
    monkeypatch.setattr(storage, "_MOST_HEADER_BYTES", 1000)
    with pytest.raises(RunFolderError, match="the limit is"):
        storage.write_arrays(path, {}, {"note": "x" * 1000})
    for name, array in storage.read_arrays(path, "policy")[0].items():
        assert (array.dtype, array.shape, array.tobytes()) == (
            arrays[name].dtype,
            arrays[name].shape,
            arrays[name].tobytes(),
        )


def test_a_secret_is_known_by_its_name_or_by_its_form():
    secrets = {"password": 1234, "dbPwd": "x", "API-Key": "x", "access_token": "x", "auth": ("bob", "x"), "key": SECRET}
    secrets |= {"url": "opc.tcp://bob:x@plc:4840", "dsn": "Server=a;Pwd=x;", "hook": "https://a/b?token=x"}
    plain = {"max_tokens": 9, "pin": 17, "passes": "two", "obs_key": "state", "use_auth": True, "url": "tcp://plc:4840"}
    assert all(map(is_secret, secrets, secrets.values())) and not any(map(is_secret, plain, plain.values()))


def rig(length=3, password=None, link=None):
    assert SECRET in f"{password} {link}"
    return Counter(length)


class Remote(gym.Wrapper):
    def __init__(self, env, token):
        super().__init__(env)
        self.token = token


def leaks(folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.mark.filterwarnings("error:.*resumes with another")
@pytest.mark.parametrize("secret", [{"password": SECRET}, {"link": {"hosts": [f"tcp://bob:{SECRET}@plc"]}}])
def test_a_secret_reaches_no_file_and_a_resume_asks_for_it(secret, tmp_path):
    run = quick_train("a2c", rig, env_kwargs={"length": 4, **secret}, eval_every=16, out=tmp_path / "run")
    surefoot.compare(run.folder, tmp_path / "report.html")
    for again in ({}, {"env_kwargs": {"length": 4}}):
        with pytest.raises(SettingError, match="held a secret"):
            surefoot.resume(run.folder, env=rig, steps=48, **again)
    with pytest.raises(SettingError, match="keeps its env_kwargs"):
        surefoot.resume(run.folder, env=rig, env_kwargs={"length": 5, **secret})
    assert surefoot.resume(run.folder, env=rig, steps=48, env_kwargs=secret).metrics[-1]["episode/length"] == 4
    assert not leaks(tmp_path) and SECRET not in str(run.settings)


def test_nor_does_one_in_a_command_a_wrapper_a_search_or_a_failure(tmp_path, monkeypatch, capsys):
    def refuses(length, password):
        if length == 2:
            raise ConnectionError(f"{password} was refused")
        return Counter(length)

    monkeypatch.setenv("SUREFOOT_CORES", "1")
    monkeypatch.setattr("support.envs.rig", rig, raising=False)
    monkeypatch.setattr("support.envs.Remote", Remote, raising=False)
    secret = {"password": SECRET}
    sizes = {"steps": 16, "num_envs": 2, "rollout_steps": 8, **SMALL}
    (tmp_path / "sizes.json").write_text(json.dumps(sizes | {"env_kwargs": {"length": 4}}))
    own = ["--wrappers", f'support.envs:Remote={{"token": "{SECRET}"}}']
    given = ["--env-kwargs", json.dumps(secret)]
    words = [
        "train",
        "a2c",
        "support.envs:rig",
        "--config",
        str(tmp_path / "sizes.json"),
        "--out",
        str(tmp_path / "run"),
    ]
    assert main([*words, *own, *given]) == 0
    evaluate = ["eval", str(tmp_path / "run"), "--env", "support.envs:rig", *own]
    assert main(evaluate) == 2 and "was given a secret" in capsys.readouterr().err
    assert main([*evaluate, *given]) == 0 and "Mean return 4 " in capsys.readouterr().out
    surefoot.tune(
        "a2c", rig, {"gamma": [0.9]}, trials=1, seeds=[0], env_kwargs=secret, out=tmp_path / "search", **sizes
    )
    with pytest.warns(UserWarning, match="a secret was refused"):
        grid = {"length": [2, 3], "password": [SECRET]}
        surefoot.assess({"first": first}, refuses, grid=grid, workers=1, out=tmp_path / "study.html")
    assert not leaks(tmp_path)


def test_a_file_that_appears_while_the_work_is_done_is_not_replaced(tmp_path):
    def controller(obs):
        (tmp_path / "a.html").write_text("mine")
        return 0

    with pytest.raises(SettingError, match="is not as Surefoot wrote it"):
        surefoot.assess({"it": controller}, Counter, episodes=1, out=tmp_path / "a.html")
    assert (tmp_path / "a.html").read_text() == "mine"

import errno
import json
import resource
import signal
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import surefoot
from surefoot._cli.main import main
from surefoot._learning.runs import RunFolder, locked, read_checkpoint, read_metrics
from surefoot._learning.runs.metrics_file import append_metrics
from surefoot.errors import RunFolderError, SettingError

from support import processes
from support.build import SMALL, quick_train, same_bits, without_timings
from support.envs import Counter, Cue
from support.grids import further

pytestmark = pytest.mark.filterwarnings("error:The run goes on")
FLAGS = ["--num-envs", 2, "--rollout-steps", 8, "--hidden", 8, "--critic-hidden", 8, "--checkpoint-every", 3]
COMMAND = [
    "train",
    "ppo-penalty",
    "CartPole-v1",
    "--steps",
    16 * 150,
    "--eval-every",
    400,
    "--eval-episodes",
    2,
    *FLAGS,
]


def stop_after(updates):
    seen = []
    return lambda report: seen.append(report) or len(seen) == updates


def assert_same_run(folder, reference):
    assert without_timings(read_metrics(folder)) == without_timings(read_metrics(reference))
    assert (folder / "metrics.jsonl").read_bytes().endswith(b"}\n")
    for best in (False, True):
        assert same_bits(surefoot.load(folder, best)._model, surefoot.load(reference, best)._model)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert main([*map(str, COMMAND), "--out", str(folder), "--quiet"]) == 0
    return folder


@pytest.fixture
def halfway(tmp_path):
    quick_train("trpo", "CartPole-v1", 6, checkpoint_every=2, callback=stop_after(4), out=tmp_path)
    return tmp_path


# Dies by SIGKILL at the given rename, which is how every file of a checkpoint is put in place.
DIES_IN_A_CHECKPOINT = """
import os, pathlib, sys
from surefoot._cli.main import main

target, replace, seen = sys.argv.pop(1), pathlib.Path.replace, []

def fatal(self, new):
    seen.append(new.name)
    if seen.count(target) == 4:
        os.kill(os.getpid(), 9)
    return replace(self, new)

pathlib.Path.replace = fatal
main()
"""


def test_killed_again_and_again_a_run_ends_as_if_unbroken(unbroken, tmp_path):
    folder = tmp_path / "run"
    first = processes.start("-m", "surefoot", *COMMAND, "--out", folder)
    processes.wait_until(lambda: processes.lines_in(folder) >= 8, first)
    with pytest.raises(RunFolderError, match="in use by another process"):
        surefoot.resume(folder)
    first.kill()
    first.communicate()
    with (folder / "metrics.jsonl").open("a") as file:
        file.write('{"step": 99')

    second = processes.start("-c", DIES_IN_A_CHECKPOINT, "checkpoint.safetensors", "resume", folder)
    assert second.communicate() and second.returncode == -signal.SIGKILL
    assert not (folder / "checkpoint.safetensors").exists(), "it died between the two renames"

    reached = processes.lines_in(folder)
    third = processes.start("-m", "surefoot", "resume", folder)
    processes.wait_until(lambda: processes.lines_in(folder) > reached, third)
    third.terminate()
    assert "is saved in" in third.communicate()[1] and third.returncode == 128 + signal.SIGTERM
    assert read_checkpoint(folder)["updates"] == processes.lines_in(folder) < 150

    assert main(["resume", str(folder), "--quiet"]) == 0
    assert_same_run(folder, unbroken)


def test_the_best_policy_is_the_best_evaluated_and_evaluation_does_not_disturb_training(unbroken):
    metrics = read_metrics(unbroken)
    evaluated = [line for line in metrics if line["eval/return"] is not None]
    assert [line["step"] for line in evaluated] == [400, 800, 1200, 1600, 2000, 2400]
    best_step = max(evaluated, key=lambda line: line["eval/return"])["step"]
    policies = {}
    plain = quick_train("ppo-penalty", "CartPole-v1", 150, callback=lambda r: policies.update({r["step"]: r.policy}))
    assert [line["policy/kl"] for line in plain.metrics] == [line["policy/kl"] for line in metrics]
    assert same_bits(surefoot.load(unbroken, best=True)._model, policies[best_step]._model)


def test_evaluation_never_borrows_the_training_environment():
    env = Counter()
    for source in (env, lambda: env):
        with pytest.raises(SettingError, match="needs separate environments"):
            surefoot.train("cem", source, eval_every=10)


def masked_cue():
    return Cue(delayed=True, masked=True, nested=True, mixed=True)


@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        (
            "trpo-replay",
            masked_cue,
            {"memory": "lstm", "priority_alpha": 0.7, "replay_capacity": 60, "rollout_steps": 5},
        ),
        further("retrace-q", "gymnax/CartPole-v1", {"target_period": 2, "replay_capacity": 64}),
        further("trpo", "Hopper-v5", {"env_kwargs": {"healthy_z_range": (0.7, np.inf)}, "rollout_steps": 32}),
        ("cem", "CartPole-v1", {"population": 5, "steps": 500}),
    ],
)
def test_all_state_is_resumed(algorithm, env, settings, tmp_path):
    whole = quick_train(algorithm, env, 6, **settings)
    quick_train(algorithm, env, 6, **settings, callback=stop_after(3), out=tmp_path)
    resumed = surefoot.resume(tmp_path, **{} if isinstance(env, str) else {"env": env, "restore_episodes": True})
    assert len(whole.metrics) > 3 and without_timings(resumed.metrics) == without_timings(whole.metrics)
    assert same_bits(resumed.policy._model, whole.policy._model)


def test_schedules_go_on_and_an_extended_run_stays_at_their_end(tmp_path):
    quick_train("trpo", "CartPole-v1", 10, critic_learning_rate="linear:1e-3,0", callback=stop_after(5), out=tmp_path)
    rates = [line["value/learning_rate"] for line in surefoot.resume(tmp_path, steps=16 * 12).metrics]
    assert rates[5:] == pytest.approx([5e-4, 4e-4, 3e-4, 2e-4, 1e-4, 0, 0])
    finished = surefoot.resume(tmp_path)
    assert len(finished.metrics) == 12 and finished.settings["steps"] == 192
    assert [line["seconds"] for line in finished.metrics] == sorted(line["seconds"] for line in finished.metrics)
    with pytest.raises(SettingError, match="already taken 192"):
        surefoot.resume(tmp_path, steps=100)


class Unseeded(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def reset(self, **_):
        return self.env.reset(seed=int(np.random.default_rng().integers(2**31)))


@pytest.mark.parametrize(
    ("env", "again", "reason"),
    [
        ("envpool/CartPole-v1", {}, "EnvPool"),
        (Unseeded, {"restore_episodes": True}, "playing an episode again"),
        (lambda: SyncVectorEnv([lambda: gym.make("CartPole-v1")] * 2), {}, "vector environment"),
    ],
)
def test_where_it_cannot_be_exact_it_says_so(env, again, reason, tmp_path):
    quick_train("trpo", env, 1, out=tmp_path)
    with pytest.warns(UserWarning, match=f"new episodes.*{reason}"):
        assert len(surefoot.resume(tmp_path, steps=32, env=env, **again).metrics) >= 2


def test_what_may_be_hardware_is_not_replayed_unasked_and_own_code_is_passed_again(tmp_path):
    algorithm = surefoot.recipes.trpo()
    robot = Counter(100)
    quick_train(algorithm, Counter(100), 1, num_envs=None, out=tmp_path)
    with pytest.raises(SettingError, match="pass algorithm= again"):
        surefoot.resume(tmp_path, env=robot)
    with pytest.raises(SettingError, match="does not fit"):
        surefoot.resume(tmp_path, env=robot, algorithm=surefoot.recipes.ppo(), steps=16)
    with pytest.warns(UserWarning, match="restore_episodes is off"):
        surefoot.resume(tmp_path, env=robot, algorithm=algorithm, steps=16)
    assert robot.total_steps == 8


def test_an_episode_too_long_to_replay_starts_anew(tmp_path, monkeypatch):
    monkeypatch.setattr("surefoot._learning.envs.host.journal.LONGEST_RERUN", 3)
    quick_train("trpo", "CartPole-v1", 1, out=tmp_path)
    with pytest.warns(UserWarning, match="longer than"):
        surefoot.resume(tmp_path, steps=32)


def test_settings_that_alter_learning_cannot_change(halfway):
    for changed in ({"max_kl": 0.5}, {"algorithm": "ppo"}, {"env": "Acrobot-v1"}):
        with pytest.raises(SettingError, match="A resumed run keeps its"):
            surefoot.resume(halfway, **changed)


def test_what_the_action_space_decides_may_be_given_again_only_if_it_comes_to_the_same(tmp_path):
    same = {"max_kl": "dimensions:0=0.5;1=0.01", "initial_std": "dimensions:0=0.5", "distribution": "auto"}
    quick_train("trpo", "Pendulum-v1", 2, callback=stop_after(1), out=tmp_path, **same)
    others = {"max_kl": "dimensions:0=0.01;1=0.5", "initial_std": "dimensions:0=0.6", "distribution": "state-auto"}
    for name, value in others.items():
        with pytest.raises(SettingError, match=f"A resumed run keeps its {name}"):
            surefoot.resume(tmp_path, **{name: value})
    assert [line["policy/max_kl"] for line in surefoot.resume(tmp_path, **same).metrics] == pytest.approx([0.01] * 2)


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-3] + b"\1\2\3"])
def test_a_damaged_checkpoint_gives_way_to_the_previous_one(damage, halfway):
    path = halfway / "checkpoint.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(UserWarning, match="previous checkpoint"):
        resumed = surefoot.resume(halfway)
    assert without_timings(resumed.metrics) == without_timings(quick_train("trpo", "CartPole-v1", 6).metrics)
    for path in halfway.glob("checkpoint*.safetensors"):
        path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(RunFolderError, match=r"no checkpoint to resume from.*damaged"):
        surefoot.resume(halfway)


@pytest.mark.parametrize("full_at", ["metrics.jsonl", "checkpoint.safetensors"])
def test_a_full_disk_is_named_and_loses_nothing(full_at, halfway):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = (halfway / full_at).stat().st_size

    def fill_the_disk(_):  # writes past this size fail in the kernel, part of the way through
        resource.setrlimit(resource.RLIMIT_FSIZE, (size + (2000 if full_at == "metrics.jsonl" else -2000), limits[1]))

    try:
        with pytest.raises(RunFolderError, match=f"Cannot write .*{full_at}") as caught:
            surefoot.resume(halfway, callback=fill_the_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.__cause__.errno == errno.EFBIG
    assert all(json.loads(line) for line in (halfway / "metrics.jsonl").read_text().splitlines())
    whole = quick_train("trpo", "CartPole-v1", 6)
    assert without_timings(surefoot.resume(halfway).metrics) == without_timings(whole.metrics)


def test_a_folder_in_use_is_left_unchanged(halfway):
    before = {path: path.read_bytes() for path in halfway.iterdir()}
    with locked(halfway), pytest.raises(RunFolderError, match="in use"):
        surefoot.resume(halfway)
    assert {path: path.read_bytes() for path in before} == before


def test_tensorboard_has_each_step_once_after_a_resume(halfway):
    from tensorboardX.proto.event_pb2 import Event

    surefoot.resume(halfway, tensorboard=True, callback=stop_after(1))
    metrics = surefoot.resume(halfway).metrics
    [path] = (halfway / "tensorboard").iterdir()
    data = path.read_bytes()
    found = []
    while data:  # a length, its checksum, the event, its checksum
        size = int.from_bytes(data[:8], "little")
        event = Event.FromString(data[12 : 12 + size])
        data = data[16 + size :]
        found += [(event.step, value.simple_value) for value in event.summary.value if value.tag == "policy/kl"]
    assert found == [(line["step"], np.float32(line["policy/kl"])) for line in metrics]


def test_checkpoints_that_are_not_counted_in_updates_take_three_percent_of_the_time(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0, perf_counter=lambda: clock.now)
    saved_at = []
    save = RunFolder.save

    def slow_save(*arguments):
        saved_at.append(clock.now)
        clock.now += 3
        save(*arguments)

    def slow_update(_):
        clock.now += 10

    monkeypatch.setattr("surefoot._learning.listeners.folder_writer.time", clock)
    monkeypatch.setattr(RunFolder, "save", slow_save)
    sizes = {"steps": 25 * 16, "num_envs": 2, "rollout_steps": 8, **SMALL}
    surefoot.train("trpo", "CartPole-v1", checkpoint_every=None, callback=slow_update, out=tmp_path, **sizes)
    assert saved_at == [0, 103, 206, 259]  # the last is the end of the run


def test_a_checkpoint_is_never_ahead_of_the_log(tmp_path, monkeypatch):
    def append(folder, line):
        if line["step"] == 48:
            raise RunFolderError("The disk is full.")
        append_metrics(folder, line)

    monkeypatch.setattr("surefoot._learning.listeners.folder_writer.append_metrics", append)
    with pytest.raises(RunFolderError, match="disk is full"):
        quick_train("a2c", Counter, 4, out=tmp_path)
    assert read_checkpoint(tmp_path)["updates"] <= len(read_metrics(tmp_path)) == 2

"""The end of a process: signals, simulators that hang, closed outputs and damaged caches."""

import os
import signal
import subprocess
import sys
import time

import jax
import psutil
import pytest

import surefoot
from surefoot._cli.main import main
from surefoot._core.jax_settings import compile_cache
from surefoot._learning.runs import read_checkpoint, read_metrics
from surefoot._remote.stopping import signals_held
from surefoot.errors import SimulatorError

from support import processes
from support.build import quick_train, without_timings
from support.envs import Counter

FLAGS = ["--num-envs", 2, "--rollout-steps", 8, "--hidden", 8, "--critic-hidden", 8, "--out", "run"]
SIMULATOR = """
import ctypes, sys
from gymnasium.envs.classic_control import CartPoleEnv

class Hangs(CartPoleEnv):
    steps = 0

    def __init__(self, library="CDLL"):
        super().__init__()
        self.library = getattr(ctypes, library)(None)

    def step(self, action):
        self.steps += 1
        print("a simulator may print", flush=True)
        if self.steps == 20:
            open("stuck", "w").close()
            mutex = ctypes.create_string_buffer(64)
            self.library.pthread_mutex_lock(mutex), self.library.pthread_mutex_lock(mutex)
        return super().step(action)

def quit(report):
    sys.exit()
"""


@pytest.fixture(autouse=True)
def _beside_the_simulator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "sim.py").write_text(SIMULATOR)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU"])
def test_each_signal_that_asks_a_job_to_end_leaves_a_checkpoint_even_when_it_echoes(name, tmp_path):
    class Signalled(Counter):
        def step(self, action):
            if self.total_steps == 10:  # in each of the two copies
                signal.raise_signal(number)
            return super().step(action)

    number = getattr(signal, name)
    before = signal.signal(number, signal.SIG_DFL)
    try:
        with pytest.raises(KeyboardInterrupt if name == "SIGINT" else SystemExit) as stop:
            quick_train("trpo", Signalled, 9, out="run")
        assert signal.getsignal(number) == signal.SIG_DFL
    finally:
        signal.signal(number, before)
    assert getattr(stop.value, "code", 128 + number) == 128 + number
    assert read_checkpoint(tmp_path / "run")["step"] == 32 and read_checkpoint(tmp_path / "run")["collector"]


def test_a_signal_that_is_ignored_stays_so():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with signals_held():
        assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    signal.signal(signal.SIGHUP, before)


def test_a_signal_to_one_worker_ends_the_run_so_that_it_resumes_exactly():
    def signal_a_worker(report):
        max(psutil.Process().children(), key=psutil.Process.create_time).terminate()

    with pytest.raises(SystemExit, match="143"):
        quick_train("trpo", "CartPole-v1", 4, workers=2, callback=signal_a_worker, out="run")
    resumed = surefoot.resume("run", workers=1)
    whole = quick_train("trpo", "CartPole-v1", 4)
    for key in ("episode/count", "value/mean", "policy/kl"):
        assert [line[key] for line in resumed.metrics] == pytest.approx([line[key] for line in whole.metrics], rel=1e-3)


def test_a_signal_to_every_process_leaves_every_seed_checkpointed(tmp_path):
    job = processes.start("-m", "surefoot", "train", "trpo", "CartPole-v1", "--seeds", 0, 1, "--steps", "9M", *FLAGS)
    folders = [tmp_path / "run" / f"seed-{seed}" for seed in range(min(len(os.sched_getaffinity(0)), 2))]
    processes.wait_until(lambda: min(map(processes.lines_in, folders)) >= 2, job)
    for process in [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]:
        process.terminate()
    assert "can be resumed" in job.communicate(timeout=60)[1] and job.returncode == 143
    for folder in folders:
        checkpoint = read_checkpoint(folder)
        assert checkpoint["updates"] == processes.lines_in(folder) and checkpoint["collector"]


def test_with_its_outputs_closed_and_no_home_it_trains_and_a_second_signal_saves_and_ends_a_hang(tmp_path):
    reader, closed = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "surefoot", "train", "trpo", "sim:Hangs", *map(str, FLAGS)]
    bare = {name: os.environ[name] for name in ("XLA_FLAGS", "SUREFOOT_CACHE", "PYTHONPATH") if name in os.environ}
    job = subprocess.Popen(["/bin/sh", "-c", 'exec "$@" <&- 2>&-', "sh", *command], stdout=closed, env=bare)
    try:
        processes.wait_until((tmp_path / "stuck").exists, job)
        for _ in range(2):
            time.sleep(0.7)
            job.terminate()
        assert job.wait(30) == 143 and read_checkpoint(tmp_path / "run")["step"] == 32
    finally:
        job.kill()
        os.close(closed)


def test_a_worker_that_hangs_with_the_interpreter_locked_ends_with_its_parent(tmp_path):
    flags = ["--workers", 2, "--env-kwargs", '{"library": "PyDLL"}', *FLAGS]
    job = processes.start("-m", "surefoot", "train", "trpo", "sim:Hangs", *flags)
    processes.wait_until((tmp_path / "stuck").exists, job)
    workers = psutil.Process(job.pid).children()
    job.kill()
    try:
        processes.wait_until(lambda: all(map(processes.is_gone, workers)), seconds=10)
    finally:
        [worker.kill() for worker in workers if not processes.is_gone(worker)]
        job.communicate()


def test_an_exit_from_the_user_s_code_is_no_success(capsys):
    assert main(["train", "trpo", "CartPole-v1", "--callback", "sim:quit", *map(str, FLAGS)]) == 2
    assert "before the command had finished" in capsys.readouterr().err


def test_progress_that_cannot_be_written_is_dropped(monkeypatch):
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:  # noqa: PTH123
        patch.setattr(sys, "stderr", full)
        assert len(quick_train("trpo", Counter, progress=True).metrics) == 2
        os.dup2(os.open(os.devnull, os.O_WRONLY), full.fileno())  # for what is still in its buffer


def test_after_a_simulator_s_error_a_resume_goes_on_from_where_it_was_saved(tmp_path):
    class Flaky(Counter):
        def step(self, action):
            return super().step(action) if self.total_steps < 20 else 1 / 0

    with pytest.raises(SimulatorError) as caught:
        quick_train("trpo", Flaky, 4, out="run")
    assert "after step 32 is saved in run, to use or resume" in caught.value.__notes__[0]
    before = read_metrics(tmp_path / "run")
    with pytest.warns(UserWarning, match="middle of a rollout"):
        metrics = surefoot.resume("run", env=Flaky).metrics
    assert len(metrics) == 4 and without_timings(metrics[:2]) == without_timings(before)


def test_a_damaged_cache_is_mended(tmp_path, monkeypatch, recwarn):
    def compile_afresh():
        with compile_cache(True):
            jax.jit(lambda x: x * 3)(1.0)
        return {path: path.stat().st_size for path in tmp_path.glob("cache/*lambda*-cache")}

    monkeypatch.setenv("SUREFOOT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("surefoot._core.jax_settings._LEAST_SECONDS", 0)
    [path] = compile_afresh()
    path.write_bytes(path.read_bytes()[:20])
    assert compile_afresh()[path] > 20 and not recwarn


def test_a_user_without_a_home_gets_no_folder_called_tilde(tmp_path, monkeypatch):
    monkeypatch.delenv("SUREFOOT_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(os, "getuid", lambda: 54321)
    with compile_cache(True):
        assert [path.name for path in tmp_path.iterdir()] == ["sim.py"]

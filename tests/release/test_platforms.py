"""Windows and GPUs, as far as a stand-in for them can tell."""

import os
import subprocess
import sys
import time
import types
from pathlib import Path

import jax
import psutil
import pytest

from surefoot import schedules
from surefoot._core import devices
from surefoot._core.scheduling import traceable
from surefoot._files import storage
from surefoot._remote import commands, process
from surefoot._remote.stopping import forget_request, stop_if_asked
from surefoot._workflows.training import seeds as jobs
from surefoot._workflows.training.request import make_plan
from surefoot.errors import SettingError

from support.processes import is_gone, run, wait_until


def test_commands_are_read_and_written_for_windows(monkeypatch):
    monkeypatch.setattr(commands, "sys", types.SimpleNamespace(platform="win32"))
    assert commands.split(r'"C:\Program Files\gcc.exe" -IC:\inc') == [r"C:\Program Files\gcc.exe", r"-IC:\inc"]
    assert commands.joined(["eval", r"runs\a", "my run&b"]) == r'eval runs\a "my run&b"'


def test_a_file_that_another_program_holds_is_replaced_once_it_lets_go(tmp_path, monkeypatch):
    refusals = [PermissionError()] * 3
    replace = Path.replace

    def held(path, target):
        if refusals:
            raise refusals.pop()
        return replace(path, target)

    monkeypatch.setattr(storage, "sys", types.SimpleNamespace(platform="win32"))
    monkeypatch.setattr(Path, "replace", held)
    storage.write_atomically(tmp_path / "a", b"new")
    assert (tmp_path / "a").read_bytes() == b"new"


def test_a_job_is_asked_to_stop_without_a_signal(monkeypatch):
    def work():
        for _ in range(6000):
            stop_if_asked()
            time.sleep(0.01)

    worker = process.Process({})
    monkeypatch.setattr(worker._process, "send_signal", None)
    try:
        job = worker.submit(work)
        worker.interrupt()
        assert job.exception(60).code == 143
    finally:
        monkeypatch.undo()
        worker.shutdown()
        forget_request()


def test_a_simulator_s_children_end_without_process_groups(monkeypatch):
    code = "import subprocess, time; print(subprocess.Popen(['sleep', '60']).pid, flush=True); time.sleep(60)"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as leader:
        child = psutil.Process(int(leader.stdout.readline()))
        monkeypatch.delattr(os, "killpg")
        process._kill_group(leader.pid, 0)
        leader.kill()
    wait_until(lambda: is_gone(child), seconds=10)


def test_an_accelerator_s_own_memory_is_checked_and_seeds_take_turns_on_it(monkeypatch):
    card = types.SimpleNamespace(memory_stats=lambda: {"bytes_limit": 3000, "bytes_in_use": 1000})
    monkeypatch.setattr(jax, "local_devices", lambda: [card])
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    devices.check_fits_device(2000, "Replay")
    with pytest.raises(SettingError, match="the device has only"):
        devices.check_fits_device(2001, "Replay")
    with jobs.open_jobs(make_plan("a2c", "CartPole-v1", {}), 4) as opened:
        assert opened.at_once == 1


def test_a_process_of_surefoot_s_own_keeps_the_cpu_and_chooses_no_kernel_by_timing():
    code = "import os, jax; from surefoot._core.jax_settings import own_this_process as own; own()\n"
    code += "print(jax.config.jax_platforms, os.environ['XLA_FLAGS'])"
    printed = run("-c", code, env=os.environ | {"JAX_PLATFORMS": "cuda"})
    assert printed.startswith("cuda,cpu ") and "--xla_gpu_autotune_level=0" in printed


def test_a_schedule_that_needs_the_cpu_says_so(monkeypatch):
    class Own(schedules.Schedule):
        def at(self, progress):
            return 1.0

    monkeypatch.setattr(jax, "config", types.SimpleNamespace(values={"jax_platforms": "cuda"}))
    with pytest.raises(SettingError, match="JAX_PLATFORMS=cuda,cpu"):
        traceable(Own())

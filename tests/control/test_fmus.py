"""Real FMUs as plants, from Python and from the command line."""

import json

import numpy as np
import pytest

import surefoot
from surefoot import Plant, Task
from surefoot._cli.main import main
from surefoot.errors import EnvError, IncompatibleError, SettingError, SimulatorError

from support.plants import LAG_PID, lag, lag_fmu, lag_fmu_3

LAG = {"dt": 0.25, "inputs": {"u": (-2, 2)}}


@pytest.fixture(scope="module")
def fmus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fmus")
    return {2: lag_fmu(folder), 3: lag_fmu_3(folder)}


@pytest.mark.parametrize("version", [2, 3])
def test_an_fmu_does_what_its_equations_do(version, fmus):
    given = LAG | {"parameters": {"gain": 1.5}, "delay": 0.5}
    plants = Plant.from_fmu(fmus[version], **given), Plant(lag, states={"y": 0}, **given)
    np.testing.assert_allclose(*(plant.simulate({"u": np.sin(np.arange(20))})["y"] for plant in plants), atol=1e-6)
    tasks = [Task(plant, setpoints={"y": 1}, duration=5) for plant in plants]
    ours, theirs = (surefoot.evaluate(LAG_PID, task, episodes=3).returns for task in tasks)
    assert ours == pytest.approx(theirs, rel=1e-3) and not plants[0]._dynamics._episodes
    with pytest.raises(IncompatibleError, match="use trpo-model with the same base"):
        surefoot.train("trpo-diff", tasks[0])


def test_a_controller_and_a_plain_function_meet_the_same_episodes(fmus):
    plant = Plant.from_fmu(fmus[3], parameters={"gain": (1, 2)}, noise={"y": 0.01}, **LAG)
    task = Task(plant, setpoints={"y": (0.2, 1)}, duration=5)
    controllers = [surefoot.PID("y", "u", 1.0), lambda obs: np.array([obs["y_setpoint"] - obs["y"]]).ravel()]
    looped, stepped = (surefoot.evaluate(each, task, episodes=5, seed=3, record=True) for each in controllers)
    assert looped.seeds == stepped.seeds
    for ours, theirs in zip(looped.episodes, stepped.episodes, strict=True):
        np.testing.assert_allclose(ours.obs["y_setpoint"], theirs.obs["y_setpoint"], atol=1e-6)
        np.testing.assert_allclose(ours.obs["y"], theirs.obs["y"], atol=1e-5)


@pytest.mark.parametrize(("version", "parameters"), [(2, {"end": 50}), (3, {})])
def test_one_that_ends_itself_is_an_error_and_is_freed(version, parameters, fmus):
    plant = Plant.from_fmu(fmus[version], parameters=parameters, **LAG)
    with pytest.raises(SimulatorError, match="ended itself at time 50"):
        surefoot.evaluate(LAG_PID, Task(plant, setpoints={"y": 1}, duration=60), episodes=2)
    assert not plant._dynamics._episodes


def test_one_that_diverges_at_its_dt_is_refused(fmus):
    Plant.from_fmu(fmus[2], parameters={"euler": 1, "rate": 2}, **LAG)
    with pytest.raises(EnvError, match=r"diverges at dt=0\.25"):
        Plant.from_fmu(fmus[2], parameters={"euler": 1, "rate": 8.5}, **LAG)


def test_a_mistake_is_named(fmus, tmp_path):
    with pytest.raises(SettingError, match="'y', which is no input"):
        Plant.from_fmu(fmus[3], dt=1, inputs={"y": (0, 1)})
    (tmp_path / "a.fmu").write_text("not a zip")
    with pytest.raises(SettingError, match="Cannot read the FMU"):
        Plant.from_fmu(tmp_path / "a.fmu", **LAG)


def test_from_an_fmu_to_a_comparison_with_no_python(fmus, tmp_path, capsys):
    task = "--dt 0.25 --inputs u=-2,2 --parameters gain=0.8,1.2 --setpoints y=0.2,1 --limits y=,1.2 --duration 4"
    assert main(["tune-pid", str(fmus[3]), *task.split()]) == 0
    pid = capsys.readouterr().out
    out = str(tmp_path / "run")
    assert json.loads(pid)["ki"][0] > 0
    assert main(["train", "a2c", str(fmus[3]), *task.split(), "--base", pid, "--steps", "1", "--out", out]) == 0
    assert json.loads((tmp_path / "run" / "run.json").read_text())["task"]["limits"] == {"y": [None, 1.2]}
    assert main(["eval", out]) == 2 and "--env" in capsys.readouterr().err, "an FMU is code"
    assert main(["eval", out, "--env", str(fmus[3]), "--with-base", "--plot", str(tmp_path / "a.svg")]) == 0
    assert "Set point" in (tmp_path / "a.svg").read_text()


def test_a_config_file_names_a_plant_and_no_other_code(tmp_path):
    config = "algorithm: a2c\nplant: support.plants:LAG\ntask: {setpoints: {y: [0, 1]}, duration: 2}\n"
    (path := tmp_path / "a.yaml").write_text(config + "base: {output: y, input: u, kp: 2}\nsteps: 1\nauthority: 1e-6")
    run = surefoot.train(**surefoot.read_config(path))
    assert run.last_policy.act({"y": 0, "y_setpoint": 0.5})[0] == pytest.approx(1, abs=1e-4)
    path.write_text(config.replace("support.plants:LAG", "os:system"))
    with pytest.raises(SettingError, match="must name a Plant"):
        surefoot.read_config(path)

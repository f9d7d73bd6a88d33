"""The benchmark's tank as an FMU, improved over its tuned PID by a recipe that needs no gradient.

python benchmarks/fmu_plant.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from plants import EPISODES, EVALUATION_SEED, SEEDS, record

import surefoot

STEPS = 200_000
MODEL = """
from pythonfmu import Fmi2Causality, Fmi2Slave, Fmi2Variability, Real

class Tank(Fmi2Slave):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.inflow, self.leak, self.level, self.valve, self.start = 0.35, 0.0, 0.5, 0.5, 0.5
        for name, causality in {"inflow": "input", "leak": "input", "level": "output"}.items():
            self.register_variable(Real(name, causality=Fmi2Causality[causality]))
        for name in ("valve", "start"):
            self.register_variable(Real(name, causality=Fmi2Causality.parameter, variability=Fmi2Variability.tunable))

    def exit_initialization_mode(self):
        self.level = self.start

    def do_step(self, time, step):
        for _ in range(10):
            net = self.inflow - self.valve * self.level**0.5 - self.leak
            self.level = max(self.level + step / 10 * net / (0.5 + 12 * self.level**2), 0)
        return True
"""

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "tank_model.py").write_text(MODEL)
    subprocess.run([sys.executable, "-m", "pythonfmu", "build", "-f", "tank_model.py"], cwd=folder, check=True)
    plant = surefoot.Plant.from_fmu(
        Path(folder, "Tank.fmu"),
        dt=1.0,
        inputs={"inflow": (0, 1)},
        parameters={"valve": (0.4, 0.6), "start": (0.3, 0.7)},
        disturbances={"leak": (0, 0.05)},
        noise={"level": 0.002},
        delay=(1.5, 2.5),
    )
    task = surefoot.Task(plant, setpoints={"level": (0.2, 0.9)}, limits={"level": (0, 1)}, duration=120)
    for seed in SEEDS:
        began = time.perf_counter()
        pid = surefoot.tune_pid(task, seed=seed)
        run = surefoot.train("trpo", task, base=pid, steps=STEPS, seed=seed)
        line = {"seed": seed, "seconds": time.perf_counter() - began}
        for name, controller in {"pid": pid, "policy": run.policy}.items():
            line[name] = -surefoot.evaluate(controller, task, episodes=EPISODES, seed=EVALUATION_SEED).mean
        record("fmu_plant", line)

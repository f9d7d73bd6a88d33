"""A short run is compiled with less effort, and learns the same."""

import json
import os
import subprocess
import sys

import pytest

from surefoot._core.effort import Effort
from surefoot._learning.learners.gradient_learner import GradientLearner
from surefoot._learning.rollout.opening import open_collector
from surefoot._workflows.training.request import make_plan

# The suite's own flags would overrule the effort, so this runs in a process without them.
FIRST_UPDATES = """
import json, surefoot
from surefoot._learning.learners import gradient_learner

def first_update():
    sizes = {"num_envs": 2, "rollout_steps": 16, "hidden": [4], "critic_hidden": [4], "layer_norm": False}
    return surefoot.train("a2c", "gymnax/Pendulum-v1", steps=1024, callback=lambda _: True, **sizes).metrics[0]

least = first_update()
gradient_learner._STEPS_OF_A_TRIAL = 0
some = first_update()
gradient_learner._LITTLE_WORK = 0
print(json.dumps([least, some, first_update()]))
"""


@pytest.mark.parametrize(
    ("name", "settings", "wanted"),
    [
        ("trpo", {"steps": 5000}, Effort.LEAST),
        ("trpo", {"steps": 5000, "num_envs": 1}, Effort.SOME),
        ("trpo", {"steps": 5000, "hidden": [1024, 1024]}, None),
        ("trpo", {"steps": 100_000}, Effort.SOME),
        ("trpo", {"steps": 1_000_000}, None),
        ("trpo", {"steps": 100_000, "hidden": [512, 512]}, None),
        ("trpo-q", {"steps": 1000}, None),
    ],
)
def test_the_effort_follows_the_work_of_the_whole_run(name, settings, wanted):
    plan = make_plan(name, "Pendulum-v1", settings)
    with open_collector(plan.env_request()) as collector:
        assert GradientLearner(plan.for_envs(collector.spec, collector.count), collector.spec).effort is wanted


def test_every_effort_gives_the_same_update_but_for_rounding():
    environment = os.environ | {"XLA_FLAGS": ""}
    command = [sys.executable, "-c", FIRST_UPDATES]
    *quick, full = json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)
    names = [name for name in full if name.startswith(("policy/", "value/")) and full[name] is not None]
    assert len(names) > 20
    for line in quick:
        assert [line[name] for name in names] == pytest.approx([full[name] for name in names], rel=1e-3, abs=1e-5)

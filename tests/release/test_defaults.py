"""A run keeps the defaults that it began with."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import surefoot
from surefoot import StepReplay, recipes, schedules
from surefoot._core.scheduling import for_dimensions
from surefoot._learning.planning.start import starting_model
from surefoot._learning.rollout.opening import open_collector
from surefoot._learning.runs import RunFolder, migration, read_run_record
from surefoot._settings.kinds import WEIGHT
from surefoot._workflows.training.request import make_plan
from surefoot._workflows.training.resume import plan_to_resume
from surefoot.errors import SettingError

from support.build import SMALL, quick_train
from support.envs import Costly, Counter, box
from support.saved import Cart

PLAIN = Path(__file__).parents[1] / "fixtures" / "format-1" / "plain"


def opened(plan):
    with open_collector(plan.env_request()) as collector:
        return plan.for_envs(collector.spec, collector.count), collector.spec


def edited(folder, change):
    record = json.loads((folder / "run.json").read_text())
    change(record)
    (folder / "run.json").write_text(json.dumps(record))


def test_a_value_may_depend_on_the_number_of_continuous_actions():
    value = WEIGHT.read("x", "dimensions:0=1;1=linear:2,0;3=4")
    assert [value.of(count) for count in range(5)] == [1, schedules.Linear(2, 0), schedules.Linear(2, 0), 4, 4]
    assert WEIGHT.read("x", str(value)) == value
    for text in ("dimensions:1=0.1", "dimensions:0=0.1;0=0.2", "dimensions:0=-1", "dimensions:0", "dimensions:"):
        with pytest.raises(SettingError, match="max_kl"):
            recipes.trpo(max_kl=text)


def test_so_may_a_whole_number():
    value = recipes.trpo_q(n_step="dimensions:0=1k;3=2").replay.n_step
    assert [repr(value.of(count)) for count in (2, 3)] == ["1000", "2"]
    for text in ("dimensions:0=1.5", "dimensions:0=3;2=0", "dimensions:1=3", "dimensions:0=linear:3,1"):
        with pytest.raises(SettingError, match="n_step"):
            recipes.trpo_q(n_step=text)
    assert type(StepReplay(n_step=np.int64(2)).n_step) is int  # an array would be traced, and it sets a shape


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("trpo", {"distribution": "squashed", "initial_std": 0.7, "damping": 0.3, "critic_l2": 0}),
        ("trpo-replay", {"replay_capacity": 3 * 8 * 128, "sequence_length": 128}),
        ("trpo-q", {"distribution": "state-squashed", "replay_start": 1000, "replay_ratio": 128, "pessimism": 0.25}),
        ("trpo-q", {"n_step": 3}),
    ],
)
def test_a_record_holds_what_each_default_came_to(name, wanted):
    record = opened(make_plan(name, "Pendulum-v1", {"steps": 8000}))[0].record()
    settings = record["settings"] | record["recipe_settings"]
    assert {key: settings[key] for key in wanted} == wanted and "dimensions:" not in json.dumps(settings)


@pytest.mark.parametrize("is_built", [False, True])
def test_a_run_of_release_1_resumes_with_the_defaults_of_release_1(is_built, tmp_path):
    def leave_to_defaults(record):
        record["recipe_settings"]["entropy_weight"] = None
        if is_built:
            record |= {"algorithm": {"python object": "surefoot:Algorithm"}, "recipe_settings": {}}

    edited(folder := shutil.copytree(PLAIN, tmp_path / "run"), leave_to_defaults)
    plan = opened(plan_to_resume(folder, None, {"algorithm": recipes.trpo()} if is_built else {}))[0]
    policy = plan.algorithm.phases[0]
    assert (policy.terms[1].weight, policy.terms[1].dilution) == (schedules.Piecewise(((0, 0.02), (0.6, 0))), 0)
    assert (policy.rule.damping, plan.algorithm.exploration.noise_correlation, plan.run.stagger) == (0.4, 0, False)
    assert plan.algorithm.pacing == plan.algorithm.exploration.caution == 0
    assert plan.algorithm.patience is None


@pytest.mark.parametrize("name", sorted(recipes._BY_NAME.keys() - {"cem", "retrace-q", "trpo-diff"}))
def test_no_default_depends_on_how_many_continuous_actions_there_are(name):
    """But smoothly: the first deviation under limits, from nine on, and the entropy bonus, inside its term."""
    limits = {"cost_limits": {"cost": 1}} if name == "cpo" or "lagrangian" in name else {}

    def settings(count):
        plan = opened(make_plan(name, lambda: Counter(action_space=box(-1, 1, (count,))), limits))[0]
        return plan.record()["recipe_settings"], repr(plan.algorithm.exploration), plan.model.initial_std

    assert all(settings(count) == settings(1) for count in (2, 3, 6, 7, 8))
    assert settings(17)[:2] == settings(1)[:2]


@pytest.mark.parametrize("is_built", [False, True])
def test_a_run_that_began_with_defaults_by_the_number_of_actions_keeps_them(is_built, tmp_path):
    def build(record):
        record |= {"algorithm": {"python object": "surefoot:Algorithm"}, "recipe_settings": {}}

    edited(folder := shutil.copytree(PLAIN.with_name("trpo-q-data"), tmp_path / "run"), build if is_built else dict)
    again = {"algorithm": recipes.trpo_q()} if is_built else {}
    with warnings.catch_warnings(action="ignore"):  # of an algorithm that has changed
        plan = plan_to_resume(folder, None, again)
    for actions, wanted in {1: (0.5, 3, 0), 8: (0.75, 1, 0)}.items():
        algorithm = for_dimensions(plan.algorithm, actions)
        assert (algorithm.q_critic.pessimism, algorithm.replay.n_step, algorithm.exploration.caution) == wanted
        assert (algorithm.gamma, algorithm.exploration.noise_hold, algorithm.exploration.opening) == (0.99, 32, None)


def test_a_run_of_today_resumes_with_its_diluted_entropy_bonus(tmp_path):
    def env():
        return Counter(action_space=box(-1, 1, (4,)))

    quick_train("trpo", env, 10, out=tmp_path, restore_episodes=True, callback=lambda _: True)
    weights = [line["policy/entropy_weight"] for line in surefoot.resume(tmp_path, env=env).metrics]
    assert weights[:2] == pytest.approx([0.06, 0.06])


def test_a_run_of_trpo_q_resumes_with_the_n_step_that_it_began_with(tmp_path):
    folder = shutil.copytree(PLAIN.with_name("trpo-q"), tmp_path / "run")
    plan, _ = opened(plan_to_resume(folder, None, {}))
    today = recipes.trpo_q().replay.n_step
    assert plan.algorithm.replay.n_step == read_run_record(folder)["recipe_settings"]["n_step"] != today


def test_a_waiting_seed_keeps_its_defaults_and_those_of_its_parts(tmp_path):
    record = make_plan("trpo", "Pendulum-v1", {"hidden": SMALL["hidden"]}).request_record()
    # As if an earlier release, with other defaults, had written it.
    record["settings"] |= {"critic_hidden": [3], "stagger": False, "num_envs": 2}
    record["part_defaults"]["phases.0.rule.search.min_ratio"] = 0.25
    RunFolder(tmp_path).reserve(record)
    assert read_run_record(tmp_path, or_reserved=True)["given"] == ["hidden"]
    plan, spec = opened(plan_to_resume(tmp_path, None, {}))
    assert (plan.model.critic_hidden, plan.run.stagger, plan.run.num_envs) == ((3,), False, 2)
    assert plan.algorithm.phases[0].rule.search.min_ratio == 0.25 and "num_envs" not in plan.given
    assert plan.record()["part_defaults"]["phases.0.rule.search.min_ratio"] == 0.25
    assert starting_model(plan, spec).networks["critic"].body.layers[0].dense.bias.shape == (3,)


def test_a_setting_that_is_gone_still_holds_in_a_run_that_had_it(tmp_path):
    def with_a_sampled_fit(record):
        record["recipe_settings"] |= {"value_fit": "sampled", "critic_samples": 3}

    edited(folder := shutil.copytree(PLAIN, tmp_path / "run"), with_a_sampled_fit)
    assert plan_to_resume(folder, None, {}).algorithm.phases[1].terms[0].samples == 3
    record = read_run_record(folder)
    assert migration.run_record(record) == record


def test_a_run_keeps_the_share_of_slow_episodes_that_it_began_with(tmp_path):
    folder = shutil.copytree(PLAIN.with_name("seeds") / "seed-0", tmp_path / "run")
    resumed = for_dimensions(plan_to_resume(folder, None, {"env": Cart}).algorithm, 1)
    assert resumed.exploration.slow_share == 5 / 16 != for_dimensions(recipes.trpo(), 1).exploration.slow_share


def test_a_lagrangian_run_of_an_earlier_release_keeps_its_aim(tmp_path):
    def as_recorded_earlier(record):
        record["part_defaults"].pop("phases.0.terms.0.least_variation")

    def least_variation():
        return opened(plan_to_resume(tmp_path, None, {"env": costly}))[0].algorithm.phases[0].terms[0].least_variation

    def costly():
        return Costly(lambda t: {"cost": 0.0})

    quick_train("trpo-lagrangian", costly, cost_limits={"cost": 1}, out=tmp_path)
    assert least_variation() == 1 / 16
    edited(tmp_path, as_recorded_earlier)
    assert least_variation() == 0

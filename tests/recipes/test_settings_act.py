"""Every setting that a recipe accepts changes what it computes, or says that it does not.

Running each pair would take an hour of compiling. So the recipe's own settings are followed into the traced update,
whose dead code is then removed, and the model's settings are followed into what the model gives.
"""

import dataclasses
import inspect
import warnings

import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium import spaces
from jax.interpreters.partial_eval import dce_jaxpr

import surefoot
from surefoot import recipes
from surefoot._core.scheduling import at_progress
from surefoot._core.spaces import ActionLayout, ObservationLayout
from surefoot._files.digests import digest
from surefoot._learning.envs.env_request import EnvSpec
from surefoot._learning.learners.gradient_learner import GradientLearner
from surefoot._learning.models.forward import Forward, Inputs
from surefoot._learning.planning.start import starting_model
from surefoot._learning.planning.unused import warn_of_unused
from surefoot._learning.update.learn import learn
from surefoot._learning.update.refusals import check_combination
from surefoot._settings.kinds import Choice, Flag, Integer, Many
from surefoot._settings.run import ALL_SETTINGS, ModelSettings
from surefoot._settings.setting import settings_of
from surefoot._workflows.training.request import make_plan
from surefoot.errors import SettingError

from support.build import SMALL, flat, linear
from support.envs import box
from support.grids import further, mainly
from support.saved import JaxCart

OTHER_VALUES = {
    "distribution": "state-gaussian",
    "policy_network": linear(1.0),
    "critic_network": linear(1.0),
    "critic_only": ["second"],
    "shared_network": linear(1.0),
    "acceptance": ["quadratic-kl"],
    "cost_limits": "cost=2",
    "replay_capacity": 60_000,
}


def other_value(name, default):
    kind = ALL_SETTINGS[name].kind.when_given
    if name in OTHER_VALUES or isinstance(kind, Many):
        return OTHER_VALUES.get(name, [5])
    if isinstance(kind, Choice):
        return next(option for option in kind.options if option != default)
    return not default if isinstance(kind, Flag) else 7 if isinstance(kind, Integer) else 0.37


def spec_of(action_space):
    return EnvSpec(ObservationLayout(spaces.Dict(first=box(), second=box())), ActionLayout(action_space), 9)


def planned(recipe, spec, settings):
    """The plan and its model; or `None` if the settings are refused or warned of."""
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            plan = make_plan(recipe, None, settings).for_envs(spec, 2)
            warn_of_unused(plan, model := starting_model(plan, spec), spec, has_folder=True)
            check_combination(plan.algorithm, model)
    except (SettingError, UserWarning):
        return None
    return plan, model


def behaviour(plan, model):
    """What the model computes, with no weight at 0, for acting and for learning."""
    parameters = model.parameters(model.spec.parts)
    model = model.with_parameters(
        jax.tree.map(lambda x: np.asarray(x) + np.cos(np.arange(x.size, dtype="f4")).reshape(x.shape), parameters)
    )
    obs = {"first": np.float32([[[30.0]]]), "second": np.float32([[[-0.5]]])}
    exploration = at_progress(plan.algorithm.exploration, 0.5)

    def compute(model):
        forward = Forward(model, Inputs(obs, None, np.ones((1, 1), int), model.initial_memory(1)))
        if plan.algorithm.population is not None:
            return forward.distribution.mode()
        estimate = forward.value() if model.has("critic") else forward.all_q
        policy = forward.distribution
        return policy.entropy(), exploration(policy).entropy(), policy.mode(), estimate, model.normalizers.rewards(99.0)

    return flat(eqx.filter_jit(compute)(model))


@pytest.mark.parametrize(
    ("recipe", "actions", "base"),
    [
        ("trpo", spaces.Discrete(3), {}),
        further("trpo-replay", box(-1, 1), {"distribution": "beta"}),
        further("retrace-q", spaces.Discrete(3), {}),
        further("cem", box(-1, 1), {}),
    ],
)
def test_each_setting_of_the_model(recipe, actions, base):
    spec = spec_of(actions)
    plan, model = planned(recipe, spec, base)
    usual = behaviour(plan, model)
    silent = []
    for name in [*settings_of(ModelSettings), "explore_scale", "explore_temperature", "explore_epsilon"]:
        changed = planned(recipe, spec, base | {name: other_value(name, getattr(plan.model, name, None))})
        if changed is not None and np.array_equal(behaviour(*changed), usual):
            silent.append(name)
    assert not silent


def floats_that_are_used(plan, spec):
    """For each array of the algorithm, whether anything but a metric depends on it."""
    learner = GradientLearner(dataclasses.replace(plan, model=dataclasses.replace(plan.model, **SMALL)), spec)
    arrays, rest = eqx.partition(learner.algorithm, eqx.is_array)
    state = learner.state
    rollout = learner.blank_rollout()

    def step(arrays):
        algorithm = eqx.combine(arrays, rest)
        explorations = at_progress((algorithm.exploration, algorithm.evaluation_exploration), state._progress)
        return eqx.filter((learn(algorithm, state, rollout)[0], explorations), eqx.is_array)

    jaxpr = jax.make_jaxpr(step)(arrays).jaxpr
    return dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1]


@pytest.mark.parametrize("recipe", mainly(["trpo", "trpo-q", "cem"], [x for x in recipes._BY_NAME if x != "trpo-diff"]))
def test_each_setting_of_the_recipe(recipe):
    check_each_setting(recipe, spaces.Discrete(3), for_other_actions={"narrowing", "patience"})


@pytest.mark.long
def test_each_setting_of_trpo_diff():
    """Its update plays an environment, and takes no rollout. So each setting is followed into the trained weights."""

    sizes = {"steps": 96, "num_envs": 4, "rollout_steps": 8}

    def weights(**settings):
        return surefoot.train("trpo-diff", JaxCart, **sizes, **settings).last_policy.get_weights()

    usual = weights()
    others = {"max_kl": 0.001, "cg_steps": 1, "damping": 0.37, "gamma": 0.5, "whole_episodes": True}
    others |= {"explore_scale": 0.5, "critic_learning_rate": 0.1}
    assert others.keys() == inspect.signature(recipes.trpo_diff).parameters.keys()
    assert [name for name, value in others.items() if np.array_equal(weights(**{name: value}), usual)] == []


@pytest.mark.parametrize("recipe", ["trpo", "trpo-q"])
def test_each_setting_with_continuous_actions(recipe):
    check_each_setting(recipe, box(-1, 1))


def check_each_setting(recipe, actions, for_other_actions=()):
    spec = spec_of(actions)
    silent = []
    parameters = inspect.signature(recipes._BY_NAME[recipe]).parameters
    needed = {"cost_limits": "cost=1"} if "cost_limits" in parameters else {}
    plan, _ = planned(recipe, spec, needed)
    for name, parameter in parameters.items():
        changed = planned(recipe, spec, needed | {name: other_value(name, parameter.default)})
        if changed is not None and digest(changed[0].algorithm) == digest(plan.algorithm):
            silent.append(name)
    assert not silent
    if plan.algorithm.population is None:
        leaves = jax.tree.leaves_with_path(dataclasses.replace(plan.algorithm, defaults={}))
        paths = [jax.tree_util.keystr(path) for path, x in leaves if type(x) is float]
        dead = {
            path.split(".")[-1].partition("[")[0]
            for path, used in zip(paths, floats_that_are_used(plan, spec), strict=True)
            if not used
        }
        # β only starts a state, the pessimism goes into the model as it is built, and min_ratio is no setting.
        assert dead <= {"beta", "pessimism", "min_ratio", *for_other_actions}, dead
        if "pessimism" in parameters:
            assert planned(recipe, spec, {"pessimism": 0.3})[1].spec.q_form.pessimism == 0.3


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("cem", {"rollout_steps": 5}),
        ("cem", {"episode_steps": 5}),
        ("ppo", {"window": 5}),
        ("ppo", {"policy_network": linear(), "hidden": [5]}),
        ("trpo-replay", {"priority_beta": 0.3}),
        ("trpo", {"patience": 0.5}),
    ],
)
def test_a_setting_that_another_switches_off_is_named(recipe, settings):
    spec = spec_of(spaces.Discrete(3))
    plan = make_plan(recipe, None, settings).for_envs(spec, 2)
    with pytest.warns(UserWarning, match=f"^{list(settings)[-1]} has no effect"):
        warn_of_unused(plan, starting_model(plan, spec), spec, has_folder=True)

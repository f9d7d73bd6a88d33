"""What is public is what the manual says."""

import importlib
import re

import equinox as eqx
import numpy as np
import optax
import pytest
from gymnasium import spaces

import surefoot
from surefoot import Algorithm, Phase, estimators, optim, recipes, terms
from surefoot._cli.main import build_parser

import metric_keys
from support.build import KEY, make_state, quick_train, random_batch
from support.driving import drive, small_learner
from support.envs import Costly, Counter, JaxCounter, JaxTarget, box
from support.plants import LAG_PID, lag_task


@pytest.mark.parametrize("name", ["distributions", "estimators", "optim", "returns", "terms"])
def test_a_package_shows_only_what_it_exports(name):
    module = importlib.import_module(f"surefoot.{name}")
    assert {key for key in vars(module) if not key.startswith("_")} == set(module.__all__)


def test_the_help_names_every_recipe():
    [action] = (action for action in build_parser()[1]["train"]._actions if action.dest == "algorithm")
    assert set(re.findall(r"[\w-]+", action.help)) >= set(recipes._BY_NAME) and action.help.startswith("trpo ")


def keys_of_an_update(algorithm, action_space):
    state = make_state(algorithm, action_space)
    return set(eqx.filter_eval_shape(surefoot.update, algorithm, state, random_batch(state), KEY)[1])


def test_the_documented_metric_keys_are_those_that_runs_give():
    policy_terms = [
        terms.Surrogate(clip=0.2),
        terms.KLPenalty(),
        terms.Smoothness(),
        terms.DifferentiableLoss(lambda obs, action: action),
    ]
    own = surefoot.AuxiliaryNetwork("NAME", lambda inputs, key: np.ones(1, np.float32), lambda s: s.batch.reward)
    continuous = [
        Phase("policy", policy_terms, optim.Minibatch(optax.adam, 1e-3), holdout=0.25),
        Phase(["critic", own], [terms.ClippedValue(), terms.L2()], optim.LBFGS()),
    ]
    by_q = estimators.Difference(estimators.Critics(), estimators.Critics(), all_actions=True)
    sgd = optim.Minibatch(optax.sgd(0.1), size=None)
    discrete = [Phase("policy", [terms.AllActions()], sgd), Phase("q", [terms.SampledValue()], sgd)]
    given = keys_of_an_update(Algorithm(continuous), box(-1, 1))
    given |= keys_of_an_update(recipes.trpo(value_fit="trust-region"), box(-1, 1))
    given |= keys_of_an_update(Algorithm(discrete, estimator=by_q), spaces.Discrete(2))
    given |= set(quick_train("trpo-replay", JaxTarget(), 1, info_keys=["cost"], eval_every=1).metrics[0])
    with_time_limit = JaxTarget()
    with_time_limit.max_episode_steps = 5
    given |= set(quick_train("trpo-diff", with_time_limit, 1).metrics[0])
    given |= set(quick_train("a2c", JaxCounter(), 1, curriculum={"length": 2}).metrics[0])
    given |= set(quick_train("a2c", lag_task(), 1, base=LAG_PID).metrics[0])
    given |= set(surefoot.train("trpo-model", lag_task(), base=LAG_PID, steps=1).metrics[0])
    given |= set(surefoot.train("cem", JaxTarget(), steps=1, population=4).metrics[0])
    with small_learner("trpo", Counter(), updates=1, background=True) as learner:
        drive(learner, Counter())
    given |= set(learner.metrics[0])
    given |= keys_of_an_update(recipes.trpo_q(), box(-1, 1))
    spaced = {"observation_space": box(), "action_space": box(), "gradient_steps": 1}
    given |= set(surefoot.clone(([0] * 8, [0] * 8), **spaced).metrics[0])
    for name in ("cpo", "trpo-lagrangian"):
        given |= set(quick_train(name, Costly, 1, cost_limits={"cost": 9}).metrics[0])
    given = {re.sub(r"(?<=/)cost(?=/limit|$)", "KEY", key.replace("value/cost/", "value/")) for key in given}

    given = {re.sub(r"(?<=info/).*|(?<=curriculum/).*|(?<=holdout_).*", "KEY", key) for key in given}
    of_phases = {key.partition("/")[2] for key in given - metric_keys.RUN.keys()}
    assert metric_keys.RUN.keys() <= given
    assert of_phases == metric_keys.PHASE.keys() | metric_keys.CRITIC.keys()
    assert {f"{part}/{key}" for part in ("value", "q") for key in metric_keys.CRITIC} <= given

"""Combinations that make no sense are refused before the environment takes a step."""

import equinox as eqx
import numpy as np
import optax
import pytest
from gymnasium import spaces

import surefoot
from surefoot import Algorithm, CrossEntropy, Exploration, Phase, Replay, optim, terms
from surefoot._settings.run import ModelSettings
from surefoot._settings.setting import settings_of
from surefoot._workflows.training.request import make_plan
from surefoot.errors import IncompatibleError, SettingError
from surefoot.estimators import GAE, QCritic

from support.build import KEY, make_batch, quick_train
from support.envs import Counter, JaxTarget, box

ADAM = optim.Minibatch(optax.adam, 1e-3)
NATURAL = optim.NaturalStep()
POLICY = Phase("policy", [terms.Surrogate()], ADAM)


def policy_with(*chosen, rule=ADAM):
    return Algorithm([Phase("policy", chosen, rule)])


def with_dropout(inputs, outputs, key):
    return eqx.nn.Sequential([eqx.nn.Linear(inputs, outputs, key=key), eqx.nn.Dropout()])


def with_batch_norm(inputs, outputs, key):
    return eqx.nn.Sequential([eqx.nn.Linear(inputs, outputs, key=key), eqx.nn.BatchNorm(outputs, "batch", mode="ema")])


LOSS = terms.DifferentiableLoss(lambda obs, action: action**2)
DISCRETE = None
BOUNDED = box(-1, 1)
UNBOUNDED = box()
REFUSED = [
    ("trpo", BOUNDED, {"distribution": "deterministic"}, "Surrogate.*deterministic policy has no density"),
    (policy_with(LOSS, rule=NATURAL), BOUNDED, {"distribution": "deterministic"}, "no density.*KL"),
    ("trpo", DISCRETE, {"shared_hidden": [8]}, "shares with a trust-region policy"),
    (Algorithm([POLICY, Phase("policy", [terms.Surrogate()], NATURAL)]), DISCRETE, {}, "second phase"),
    (Algorithm([POLICY, Phase("critic", [terms.Entropy()], ADAM)]), DISCRETE, {}, "Entropy depends only on 'policy'"),
    (policy_with(terms.SquaredError()), DISCRETE, {}, "needs a V critic"),
    (Algorithm([POLICY], estimator=GAE()), DISCRETE, {}, "estimator needs a critic"),
    (policy_with(LOSS), DISCRETE, {}, "needs a Box"),
    (policy_with(terms.AllActions()), DISCRETE, {}, "all_actions=True"),
    (policy_with(lambda s: (s.mean(s.info["cost"]), {})), DISCRETE, {}, "info_keys must name it"),
    (policy_with(lambda s: (s.mean(s.behaviour.entropy()), {})), DISCRETE, {}, "needs_behaviour"),
    ("trpo", DISCRETE, {"policy_network": with_dropout}, "Dropout"),
    ("trpo", DISCRETE, {"policy_network": with_batch_norm}, "BatchNorm"),
    ("trpo", UNBOUNDED, {"distribution": "beta"}, "finite lower bound"),
    ("trpo", box(0), {"distribution": "squashed"}, "finite upper bound"),
    ("trpo", DISCRETE, {"distribution": "beta"}, "needs Box actions"),
    ("trpo", BOUNDED, {"epsilon": 0.1}, "needs discrete actions"),
    ("trpo", DISCRETE, {"critic_time": True}, "time limit"),
    ("retrace-q", BOUNDED, {}, "greedy in Q needs a Discrete"),
    ("trpo-replay", BOUNDED, {"explore_epsilon": 0.1}, "needs discrete actions"),
    (Algorithm([POLICY], exploration=Exploration(scale=0.1)), DISCRETE, {}, "needs Box actions"),
    (Algorithm([POLICY, Phase("q", [terms.Huber()], ADAM)], q_critic=QCritic(True)), BOUNDED, {}, "dueling"),
    (Algorithm([POLICY], replay=Replay(alpha=0.5)), DISCRETE, {}, "no phase trains a critic"),
]


@pytest.mark.parametrize(("algorithm", "action_space", "settings", "reason"), REFUSED, ids=[row[3] for row in REFUSED])
def test_refused_before_training(algorithm, action_space, settings, reason, tmp_path):
    env = Counter(action_space=action_space)
    with pytest.raises(IncompatibleError, match=reason):
        surefoot.train(algorithm, env, out=tmp_path / "run", **settings)
    assert env.total_steps == 0 and not (tmp_path / "run").exists()


@pytest.mark.parametrize(("algorithm", "action_space", "settings", "reason"), REFUSED, ids=[row[3] for row in REFUSED])
def test_update_refuses_the_same(algorithm, action_space, settings, reason):
    algorithm = make_plan(algorithm, None, settings).algorithm
    model = {name: value for name, value in settings.items() if name in settings_of(ModelSettings)}
    with pytest.raises(IncompatibleError, match=reason):
        state = surefoot.initial_state(algorithm, box(), action_space or spaces.Discrete(2), **model)
        space = state.model.spec.actions.space
        action = np.zeros((2, 1, *space.shape), np.float32 if isinstance(space, spaces.Box) else np.int32)
        surefoot.update(algorithm, state, make_batch(2, action=action), KEY)


def test_a_user_s_rule_that_declares_a_limit_gets_the_same_guard():
    class Limited(eqx.Module):
        max_kl: float = 0.01
        limits_kl = True

        def init(self, params):
            return None

        def step(self, objective, params, state, key):
            return params, state, {}

    algorithm = Algorithm([Phase("policy", [terms.Surrogate()], Limited()), surefoot.recipes.critic_phase()])
    with pytest.raises(IncompatibleError, match="KL limit"):
        surefoot.train(algorithm, Counter, shared_hidden=[4])


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: Algorithm([Phase("critic", [terms.Huber()], ADAM)]), "Nothing here learns to act"),
        (lambda: Algorithm([POLICY], population=CrossEntropy()), "takes the place of phases"),
        (lambda: Phase("actor", [terms.Huber()], ADAM), "one of policy, critic, q"),
        (lambda: Phase("policy", [terms.Surrogate], ADAM), "not a term"),
        (lambda: Phase("policy", [terms.Surrogate()], optax.adam), "not a step rule"),
        (lambda: optim.NaturalStep(max_kl=-1), "max_kl must be a number that is above 0"),
        (lambda: optim.Minibatch(optax.adam), "learning rate"),
        (lambda: optim.Minibatch(optax.adam, 1e-3, weight_decay=0), "weight_decay needs an optimiser that takes it"),
        (lambda: surefoot.train(policy_with(lambda s: s.mean(s.ratio)), Counter), "scalar loss and a dict"),
    ],
)
def test_malformed_parts_are_explained(build, reason):
    with pytest.raises(SettingError, match=reason):
        build()


def test_shared_layers_keep_the_limit_when_one_step_moves_both():
    both = Phase(["policy", "critic"], [terms.Surrogate(), terms.SquaredError(0.5)], optim.NaturalStep(0.01))
    metrics = quick_train(Algorithm([both]), JaxTarget(), updates=5, shared_hidden=[8]).metrics
    assert all(0 < line["policy/kl"] <= 0.01 and line["value/change"] > 0 for line in metrics)


def test_the_reported_kl_includes_what_a_critic_does_to_shared_layers():
    start = quick_train("ppo", JaxTarget(), shared_hidden=[8]).policy  # a new policy ignores its hidden layers
    settings = {"init": start, "shared_hidden": [8], "learning_rate": 0, "critic_learning_rate": 0.1}
    [line] = quick_train("ppo", JaxTarget(), updates=1, **settings).metrics
    assert line["policy/kl"] > 0

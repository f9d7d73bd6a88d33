import dataclasses

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import surefoot
from surefoot import Algorithm, Exploration, Phase, estimators, optim, recipes, terms
from surefoot._core.scheduling import at_progress, for_dimensions
from surefoot._learning.models.forward import Forward, Inputs
from surefoot._learning.runs import read_checkpoint
from surefoot._learning.update.learn import value_errors
from surefoot.estimators import Evidence, QCritic

from support import mdp
from support.build import KEY, flat, jostled, linear, make_batch, make_state, objective_of, quick_train, random_batch
from support.envs import Bandit, Counter, JaxTarget, box
from support.grids import further

SGD = optim.Minibatch(optax.sgd, 0.1, epochs=1, size=None)


class Table(eqx.Module):
    rows: jax.Array

    def __call__(self, one_hot):
        return one_hot @ self.rows


def tabular(**tables):
    """A model of the small MDP whose networks are the given tables, and all its trajectories as a batch."""
    algorithm = Algorithm([Phase(part, [terms.L2()], SGD) for part in tables])
    model = make_state(algorithm, spaces.Discrete(2), spaces.Discrete(2), hidden=[], critic_hidden=[]).model
    networks = {part: dataclasses.replace(model.networks[part], body=Table(table)) for part, table in tables.items()}
    paths = mdp.Trajectories()
    batch = make_batch(
        *paths.valid.shape,
        obs=paths.state,
        next_obs=paths.after % 2,
        action=paths.action,
        log_prob=paths.taken(np.log(mdp.MU)),
        reward=paths.taken(mdp.R),
        terminated=paths.after == mdp.TERMINAL,
        valid=paths.valid,
    )
    return dataclasses.replace(model, networks=model.networks | networks), batch, paths


@eqx.filter_jit
def estimate(estimator, model, batch, target=None, q_critic=QCritic()):  # noqa: B008
    return estimator(Evidence(model, target, q_critic, batch.cleaned(), mdp.GAMMA, jax.random.key(0)))


UNTRUNCATED = [
    estimators.VTrace(0.7, np.inf, 1.0),
    estimators.Retrace(0.7, 1.0),
    estimators.MonteCarlo(np.inf),
    estimators.OneStep(np.inf),
    estimators.Critics(),
    estimators.Difference(estimators.OneStep(), estimators.Critics(v_from_q=True), all_actions=True),
]


@pytest.mark.parametrize("estimator", UNTRUNCATED, ids=lambda e: type(e).__name__)
def test_with_exact_critics_each_estimator_gives_the_policy_s_exact_values(estimator):
    v = mdp.v_of(mdp.PI)
    q = mdp.q_of(mdp.PI)
    model, batch, paths = tabular(policy=np.log(mdp.PI), critic=v[:, None], q=q)
    targets = estimate(estimator, model, batch)
    assert_allclose(paths.mean_by_state(targets.value), v, atol=1e-5)
    assert_allclose(paths.mean_by_action(targets.q), q, atol=1e-5)
    assert_allclose(paths.mean_by_action(targets.advantage), q - v[:, None], atol=1e-5)
    if targets.all_advantages is not None:
        assert_allclose(targets.all_advantages[0], (q - v[:, None])[paths.state[0]], atol=1e-5)


def test_without_correction_an_estimator_evaluates_the_behaviour():
    v = mdp.v_of(mdp.MU)
    model, batch, paths = tabular(policy=np.log(mdp.PI), critic=v[:, None])
    assert_allclose(paths.mean_by_state(estimate(estimators.VTrace(corrected=False), model, batch).value), v, atol=1e-5)


def test_retrace_with_only_a_v_critic_and_its_diagnostics():
    model, batch, paths = tabular(policy=np.log(mdp.PI), critic=mdp.v_of(mdp.PI)[:, None])
    targets = estimate(estimators.Retrace(clip=np.inf), model, batch)
    assert_allclose(paths.mean_by_action(targets.q), mdp.q_of(mdp.PI), atol=1e-5)
    mean = np.asarray(targets.q)[paths.valid].mean()
    assert targets.metrics["one_step"] + targets.metrics["correction"] == pytest.approx(mean, rel=1e-4)


@pytest.mark.parametrize(("double", "bootstrap"), [(True, 10), (False, 30)])
def test_double_q_picks_by_the_live_network_and_values_by_the_target(double, bootstrap):
    model, batch, paths = tabular(q=np.array([[2.0, 1.0]] * 2))
    target = tabular(q=np.array([[10.0, 30.0]] * 2))[0].parameters(["q"])
    targets = estimate(estimators.OneStep(), model, batch, target, QCritic(double=double))
    assert_allclose(paths.mean_by_action(targets.q), mdp.backup(np.full(2, bootstrap)), rtol=1e-5)


@pytest.mark.parametrize(("rate", "period"), [(0.25, 1), (1.0, 2)])
def test_the_target_network_is_averaged_or_copied_on_time(rate, period):
    algorithm = recipes.retrace_q(target_rate=rate, target_period=period, learning_rate=0.01)
    state = make_state(algorithm)
    batch = random_batch(state)
    expected = flat(state.target)
    for count in range(1, 5):
        state, _ = surefoot.update(algorithm, state, batch, KEY)
        if count % period == 0:
            expected = expected + rate * (flat(state.model.parameters(["q"])) - expected)
        assert_allclose(flat(state.target), expected, atol=1e-6)


def test_dueling_centres_the_advantages_of_legal_actions():
    def outputs(inputs, outputs, key):
        return dataclasses.replace(linear()(inputs, outputs, key), bias=np.float32([10, 1, 3, 500]))

    model = make_state(recipes.retrace_q(dueling=True), observation_space=box(), critic_network=outputs).model
    batch = make_batch(1, mask=np.array([[[True, True, False]]]))
    forward = Forward(model, Inputs.of(batch))
    assert forward.all_q[0, 0, :2].tolist() == [9, 11]
    assert forward.distribution.mode() == 1


@pytest.mark.long
def test_a_q_critic_for_continuous_actions_guides_a_policy():
    phases = [
        Phase("policy", [terms.Surrogate()], optim.NaturalStep(0.02)),
        Phase("q", [terms.SquaredError()], optim.Minibatch(optax.adam, 0.01, size=32)),
    ]
    algorithm = Algorithm(phases, estimator=estimators.Difference(estimators.Critics(), estimators.Critics()))
    run = quick_train(algorithm, JaxTarget(), updates=60, num_envs=64, rollout_steps=1, critic_hidden=[32])
    assert surefoot.evaluate(run.policy, JaxTarget(), episodes=40).mean > -0.1


@pytest.mark.parametrize(("capacity", "equal_updates"), [(16, 4), further(64, 1)])
def test_with_only_the_newest_rollout_replay_takes_the_same_step_as_trpo(capacity, equal_updates):
    equal = {"updates": 4, "critic_epochs": 2, "critic_batch": 8, "gae_lambda": 0.9, "max_kl": 0.01, "damping": 0.1}
    equal |= {"cg_steps": 3, "critic_learning_rate": 1e-3, "noise_correlation": 0, "entropy_weight": 0.02}
    equal |= {"gamma": 0.996}
    plain = quick_train("trpo", "Pendulum-v1", **equal).metrics
    replayed = quick_train("trpo-replay", "Pendulum-v1", **equal, replay_capacity=capacity).metrics
    for name in ("policy/kl", "policy/step_norm", "policy/loss", "value/change"):
        same = [
            ours[name] == pytest.approx(theirs[name], rel=1e-3) for ours, theirs in zip(replayed, plain, strict=True)
        ]
        assert all(same[:equal_updates]) and not any(same[equal_updates:])
    assert all(line["policy/kl"] <= 0.01 for line in replayed)


def test_the_trust_region_is_anchored_at_the_policy_and_the_weights_are_reported():
    algorithm = recipes.trpo_replay(max_kl=0.01, importance_clip=2.0)
    state = jostled(make_state(algorithm))
    batch = random_batch(state)
    w = np.resize(np.float32([0.5, 1, 4]), (6, 4))
    after, metrics = surefoot.update(algorithm, state, batch.replace(log_prob=batch.log_prob - np.log(w)), KEY)
    old, new = (Forward(s.model, Inputs.of(batch)).distribution for s in (state, after))
    assert_allclose(old.kl(new).mean(), metrics["policy/kl"], rtol=1e-3)
    assert 0 < metrics["policy/kl"] <= 0.01
    assert metrics["importance/mean"] == pytest.approx(5.5 / 3)
    assert metrics["importance/truncated"] == pytest.approx(1 / 3)
    assert metrics["importance/effective_sample_size"] == pytest.approx((8 * 3.5) ** 2 / (8 * 5.25), rel=1e-5)


def test_a_phase_can_be_kept_to_the_newest_rollout():
    def count_rows(s):
        return 0.0, {"rows": s.batch.valid.sum()}

    phases = [Phase("policy", [count_rows], SGD), Phase("critic", [count_rows], SGD, uses_replay=False)]
    metrics = quick_train(Algorithm(phases, replay=surefoot.Replay(ratio=2)), JaxTarget(), updates=4).metrics
    assert [(line["policy/rows"], line["value/rows"]) for line in metrics] == [(16, 16), (32, 16), (48, 16), (48, 16)]


def test_such_a_phase_s_variance_is_that_of_the_newest_rollout():
    def variance(s):
        return 0.0, {"variance": s.fit().variance}

    algorithm = Algorithm(
        [Phase("policy", [terms.Surrogate()], SGD), Phase("critic", [variance], SGD, uses_replay=False)]
    )
    state = surefoot.initial_state(algorithm, box(), spaces.Discrete(2), critic_network=linear())
    batch = make_batch(1, 2, reward=[2, 6], terminated=[True, True], replayed=np.array([[False, True]]))
    assert surefoot.update(algorithm, state, batch, KEY)[1]["value/variance"] == 4


def test_the_stored_log_probability_includes_exploration():
    def reader(s):
        stored = jax.numpy.exp(s.batch.log_prob)
        return 0.0, {"best": stored.max(), "other": stored.min()}

    def favours_first(inputs, outputs, key):
        return dataclasses.replace(linear()(inputs, outputs, key), bias=np.log(np.float32([9, 1])))

    exploration = Exploration(temperature=2.0, epsilon="linear:1,0")
    algorithm = Algorithm([Phase("policy", [reader], SGD)], exploration=exploration)
    metrics = quick_train(algorithm, Counter, policy_network=favours_first).metrics
    assert_allclose(
        [[line["policy/best"], line["policy/other"]] for line in metrics], [[0.5, 0.5], [0.625, 0.375]], 1e-5
    )


def test_the_saved_policy_samples_with_the_evaluation_exploration(tmp_path):
    env = Bandit(lambda action: 0, spaces.Discrete(4))
    quick_train("retrace-q", env, 1, num_envs=1, evaluation_epsilon=0.4, out=tmp_path, replay_ratio=1)
    distribution = surefoot.load(tmp_path).distribution([1])
    assert_allclose(sorted(np.exp(distribution.log_prob(np.arange(4)))), [0.1, 0.1, 0.1, 0.7], 1e-5)


def test_value_errors_are_absolute():
    algorithm = at_progress(for_dimensions(recipes.trpo_replay(gamma=0.0), 0), 0)
    state = make_state(algorithm, observation_space=box(), critic_network=linear(bias=1.0))
    errors = value_errors(algorithm, state, make_batch(2, reward=[4, -1], log_prob=[-9, -9]), KEY)
    assert errors[:, 0].tolist() == [3, 2]


def test_priorities_are_the_errors_after_the_update(tmp_path):
    settings = {"gamma": 0.0, "priority_alpha": 1.0, "sequence_length": 1, "normalize_rewards": False}
    policies = []
    quick_train(
        "trpo-replay",
        Counter,
        2,
        critic_learning_rate=0.01,
        out=tmp_path,
        callback=lambda r: policies.append(r.policy),
        **settings,
    )
    replay = read_checkpoint(tmp_path)["learner"]["replay"]
    newest = replay["sequences"]["obs"][16:32, 0]
    before, after = ([abs(1 - policy.value(obs)) for obs in newest] for policy in policies)
    assert np.abs(np.subtract(before, after)).max() > 0.01
    # The policy's own move scales each error by its importance weight, which is near 1.
    assert_allclose(replay["priorities"][16:32], after, rtol=0.15, atol=1e-4)


def test_every_action_s_advantage_is_standardised_as_the_taken_one_is():
    estimator = estimators.Difference(estimators.Critics(), estimators.Critics(v_from_q=True), all_actions=True)
    algorithm = Algorithm(
        [Phase("policy", [terms.AllActions()], SGD), Phase("q", [terms.Huber()], SGD)], 0.9, estimator
    )
    state = jostled(make_state(algorithm))
    batch = random_batch(state)
    targets = objective_of(algorithm, state, batch)[0].data.rows.targets
    assert targets.advantage.std() == pytest.approx(1)
    assert_allclose(
        np.take_along_axis(targets.all_advantages, batch.action[..., None], -1)[..., 0], targets.advantage, atol=1e-5
    )


def test_the_mean_reward_advantage_value_and_q_are_in_the_reward_s_units():
    phases = [Phase(part, [terms.SquaredError()], SGD) for part in ("critic", "q")]
    algorithm = Algorithm([Phase("policy", [terms.Surrogate()], SGD), *phases], gamma=0.0)
    env = lambda: Bandit(lambda action: 50.0, spaces.Discrete(2))  # noqa: E731
    [line] = quick_train(algorithm, env, 1, critic_network=linear(bias=2.0)).metrics
    unit = 50 / 5  # returns that never vary are scaled by a fifth of their mean
    assert [line[f"{name}/mean"] for name in ("reward", "value", "q", "advantage")] == pytest.approx(
        [50, 2 * unit, 2 * unit, 50 - 2 * unit]
    )

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import surefoot
from surefoot import Algorithm, Phase, optim, recipes, terms
from surefoot._core.scheduling import at_progress, for_dimensions

from support.build import KEY, flat, jostled, make_state, objective_of, quick_train, random_batch, same_bits
from support.envs import JaxTarget, box
from support.grids import further

SGD = optim.Minibatch(optax.sgd, 0.1, epochs=1, size=None)


@pytest.fixture(scope="module")
def moved():
    """Signals a little way from where the update began, on off-policy data with replay weights."""
    algorithm = recipes.trpo()
    state = jostled(make_state(algorithm))
    batch = random_batch(state)
    rng = np.random.default_rng(0)
    off_policy = rng.normal(size=(6, 4)).astype(np.float32)
    batch = batch.replace(log_prob=batch.log_prob - off_policy, weight=rng.random((6, 4), np.float32))
    objective, _ = objective_of(algorithm, state, batch)
    return objective.signals(jostled(state, 0.2, seed=1).model.parameters(["policy"])), np.exp(off_policy)


@pytest.mark.parametrize("importance_clip", [2.0, np.inf, None])
@pytest.mark.parametrize("clip", [None, 0.2])
def test_the_surrogate_is_its_formula(moved, clip, importance_clip):
    s, w = moved
    new = np.asarray(s.distribution.probs)
    old = np.asarray(s.old_distribution.probs)
    action = np.asarray(s.batch.action)
    k = np.take_along_axis(new / old, action[..., None], -1)[..., 0]
    a = np.asarray(s.advantage)
    gain = k * a if clip is None else np.minimum(k * a, k.clip(0.8, 1.2) * a)
    rho = 1 if importance_clip is None else np.minimum(w, importance_clip)
    loss, _ = terms.Surrogate(3.0, clip, importance_clip)(s)
    assert_allclose(loss, -3 * np.mean(s.batch.weight * rho * gain), rtol=1e-4)


@pytest.mark.parametrize("reverse", [False, True])
def test_the_kl_penalty_is_its_formula(moved, reverse):
    s, _ = moved
    p, q = (np.asarray(d.probs) for d in [s.old_distribution, s.distribution][:: -1 if reverse else 1])
    kl = (p * np.log(p / q)).sum(-1).mean()
    assert kl > 0.02
    assert terms.KLPenalty(reverse=reverse)(s, 0.5)[0] == pytest.approx(0.5 * kl + 1000 * (kl - 0.02) ** 2, rel=1e-4)
    assert terms.KLPenalty(kl, reverse=reverse)(s, 0.5)[0] == pytest.approx(0.5 * kl, rel=1e-4)


def test_entropy_and_l2_are_their_formulas(moved):
    s, _ = moved
    p = np.asarray(s.distribution.probs)
    assert terms.Entropy(2.0)(s)[0] == pytest.approx(2 * (p * np.log(p)).sum(-1).mean(), rel=1e-5)
    hidden, last = s.parameters["policy"].body.layers
    assert terms.L2(0.5)(s)[0] == pytest.approx(((hidden.dense.weight**2).sum() + (last.weight**2).sum()) / 2)


@pytest.mark.parametrize(
    ("actions", "default"),
    [
        (spaces.Discrete(3), 0.05),
        further(spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])]), 0.05),
        (box(-1, 1), 0.12 * 0.55 / 0.65),
        (box(-1, 1, (3, 3)), 0.12 / 3 * 0.55 / 0.65),
        (spaces.Tuple([spaces.Discrete(3), box(-1, 1, (4,))]), 0.12 / 2 * 0.55 / 0.65),
    ],
)
def test_the_default_entropy_bonus_suits_the_actions_and_a_given_one_does_not(actions, default):
    state = make_state(recipes.trpo(), actions)
    objective, params = objective_of(recipes.trpo(), state, random_batch(state))
    s = objective.signals(params)
    for given, weight in [({}, default), ({"entropy_weight": 0.3}, 0.3)]:
        term = recipes.trpo(**given).phases[0].terms[1]
        bonus = at_progress(for_dimensions(term, state.model.spec.actions.dimensions), 0.3)
        assert bonus(s)[0] == pytest.approx(-weight * float(s.entropy.mean()), rel=1e-5)


def test_signals_are_computed_once_and_only_on_demand(moved):
    s, _ = moved
    assert s.ratio is s.ratio and s.distribution is s.distribution
    assert s._live.networks_run == {"policy"}


class Scripted:
    mean = staticmethod(lambda x: x)

    def __init__(self, kl):
        self.kl = jnp.asarray(kl)


def test_beta_follows_a_scripted_kl():
    penalty = terms.KLPenalty(0.01)
    betas = []
    beta = penalty.initial_state()
    for kl in [0.02, 0.0131, 0.0129, 0.0071, 0.0069, 0.0, 0.0]:
        beta = penalty.adapt(Scripted(kl), beta)
        betas.append(float(beta))
    assert betas == pytest.approx([1.5, 2.25, 2.25, 2.25, 1.5, 1, 1 / 1.5])


def test_at_the_start_every_policy_objective_has_the_same_gradient():
    gradients = []
    for recipe in (recipes.trpo, recipes.ppo, recipes.ppo_penalty, partial(recipes.ppo_lbfgs, reverse_kl=True)):
        algorithm = recipe(gamma=0.99, gae_lambda=0.9, entropy_weight=0)
        state = jostled(make_state(algorithm))
        objective, params = objective_of(algorithm, state, random_batch(state))
        gradients.append(flat(jax.grad(objective.loss)(params)))
    assert np.abs(gradients[0]).max() > 0.01
    assert_allclose(gradients[1:], [gradients[0]] * 3, atol=1e-6)


def test_beta_persists_and_adapts_to_the_reported_kl_with_a_holdout():
    metrics = quick_train("ppo-penalty", JaxTarget(), updates=6, holdout=0.25).metrics
    assert metrics[0]["policy/kl_beta"] == 1
    for line, following in itertools.pairwise(metrics):
        factor = 1.5 if line["policy/kl"] > 0.013 else 1 / 1.5 if line["policy/kl"] < 0.007 else 1
        assert following["policy/kl_beta"] == pytest.approx(line["policy/kl_beta"] * factor)
        assert line["policy/holdout_loss"] != line["policy/loss"]
    assert len({line["policy/kl_beta"] for line in metrics}) > 1


def test_held_out_rows_do_not_move_the_policy():
    def rows_used(s):
        return (s.mean(s.ratio * s.batch.reward), {"rows": s.batch.valid.sum()})

    algorithm = Algorithm([Phase("policy", [rows_used], SGD, holdout=0.25)])
    state = jostled(make_state(algorithm))
    batch = random_batch(state)
    base, metrics = surefoot.update(algorithm, state, batch, KEY)
    assert (metrics["policy/rows"], metrics["policy/holdout_rows"]) == (18, 6)
    bumped = [batch.replace(reward=batch.reward + bump) for bump in np.eye(24, dtype=np.float32).reshape(24, 6, 4)]
    unchanged = [same_bits(surefoot.update(algorithm, state, each, KEY)[0].model, base.model) for each in bumped]
    assert sum(unchanged) == 6


@pytest.mark.parametrize("distribution", [further("gaussian"), "deterministic"])
def test_a_differentiable_loss_drives_the_action_to_its_minimum(distribution):
    term = terms.DifferentiableLoss(lambda obs, action: (action - 7.0) ** 2)
    algorithm = Algorithm([Phase("policy", [term], optim.Minibatch(optax.adam, "linear:0.03,0", 10, None))])
    env = JaxTarget()
    env.action_space = box(0, 10)
    policy = quick_train(algorithm, env, updates=40, num_envs=16, distribution=distribution).policy
    assert policy.act([0.3])[0] == pytest.approx(7, abs=0.1)


def test_info_and_the_behaviour_distribution_reach_a_term():
    class Reader:
        needs_behaviour = True

        def __call__(self, s):
            return s.mean(s.kl), {"cost": s.mean(s.info["cost"]), "std": s.mean(jnp.exp(s.behaviour.log_std[..., 0]))}

    algorithm = Algorithm([Phase("policy", [Reader()], SGD)], exploration=surefoot.Exploration(scale="linear:0.4,0.2"))
    metrics = quick_train(algorithm, JaxTarget(), info_keys=["cost"]).metrics
    assert [line["policy/std"] for line in metrics] == pytest.approx([0.4, 0.3])
    for line in metrics:
        assert line["policy/cost"] == pytest.approx(line["info/cost"]) == line["episode/info/cost"]

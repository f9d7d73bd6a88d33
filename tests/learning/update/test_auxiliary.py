"""Networks of the user's own, their signals, and a shared trunk of the user's."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import surefoot
from surefoot import Algorithm, AuxiliaryNetwork, Critic, Phase, optim, recipes, terms
from surefoot.errors import IncompatibleError, SettingError

from support.build import KEY, SMALL, flat, make_state, quick_train, random_batch, same_bits, without_timings
from support.envs import Counter, JaxCounter, JaxTarget

SGD = optim.Minibatch(optax.sgd(0.1), epochs=1, size=None)


def linear(inputs, key):
    return eqx.nn.Linear(inputs, "scalar", key=key)


def mlp(inputs, key):
    return eqx.nn.MLP(inputs, "scalar", 4, 1, key=key)


def output(s):
    return jax.vmap(jax.vmap(s.network("own")))(s.next.features)


def fit(s):
    return s.mean((output(s) - 1) ** 2) / 2, {}


def extended(algorithm, *phases):
    return dataclasses.replace(algorithm, phases=[*algorithm.phases, *phases])


def test_a_signal_counts_as_reward_and_the_network_takes_the_gradient_step():
    plain = recipes.a2c(critic_epochs=1)
    algorithm = extended(plain, Phase(AuxiliaryNetwork("own", linear, output, "linear:0.5,0"), [fit], SGD))
    state = make_state(algorithm)
    plain_state = make_state(plain)
    weight = np.asarray(state.model.auxiliary["own"].weight)[0]
    bias = float(state.model.auxiliary["own"].bias[0])
    for seed in range(3):
        batch = random_batch(plain_state, seed=seed)
        signal = batch.next_obs @ weight + bias
        after, metrics = surefoot.update(algorithm, state, batch, KEY, progress=0.5)
        _, by_hand = surefoot.update(plain, plain_state, batch.replace(reward=batch.reward + signal / 4), KEY, 0.5)
        for key in ("advantage/mean", "policy/gradient_norm", "value/loss_before"):
            assert float(metrics[key]) == pytest.approx(float(by_hand[key]), rel=1e-4)
        gradient = [*((signal - 1)[..., None] * batch.next_obs).mean((0, 1)), (signal - 1).mean()]
        assert flat(after.model.auxiliary) == pytest.approx(np.r_[weight, bias] - 0.1 * np.array(gradient), abs=1e-5)
        assert float(metrics["network/own/signal"]) == pytest.approx(signal.mean(), abs=1e-5)


def curious(recipe):
    """Its network learns to give 1, which is added to the reward twice over, and which a critic sums by itself."""
    own = AuxiliaryNetwork("own", mlp, output, reward_weight=2.0)
    critic = Phase(Critic("sum", signal="own", gamma=0.5), [terms.SquaredError()], optim.LBFGS())
    return extended(recipe(gamma=0.0), Phase(own, [fit], optim.LBFGS()), critic)


def test_it_is_learnt_from_and_resumed_but_stays_out_of_the_returns_and_the_policy(tmp_path):
    algorithm = curious(recipes.a2c)
    whole = quick_train(algorithm, JaxCounter(), updates=6, rollout_steps=12)
    last = whole.metrics[-1]
    assert last["episode/return"] == 3 and last["advantage/mean"] + last["value/mean"] == pytest.approx(3, abs=0.02)
    assert last["value/sum/mean"] == pytest.approx(np.mean([1.75, 1.5, 1]), rel=0.05)
    quick_train(algorithm, JaxCounter(), updates=6, rollout_steps=12, out=tmp_path, callback=lambda report: True)
    resumed = surefoot.resume(tmp_path, algorithm=algorithm, env=JaxCounter())
    assert without_timings(resumed.metrics) == without_timings(whole.metrics)
    assert same_bits(resumed.networks, whole.networks) and isinstance(whole.networks["own"], eqx.nn.MLP)
    assert same_bits(surefoot.load(tmp_path)._model, whole.policy._model)


@pytest.mark.long
def test_replayed_steps_get_the_signal_of_the_present_network():
    def probe(s):
        return 0 * s.mean(s.ratio), {"error": jnp.abs(s.info["own"] - output(s)).max(where=s.batch.valid, initial=0)}

    own = Phase(AuxiliaryNetwork("own", mlp, output, 1.0), [fit], SGD)
    algorithm = extended(recipes.ppo_replay(extra_terms=[probe]), own)
    lines = quick_train(algorithm, Counter, updates=4).metrics
    assert lines[-1]["replay/batch"] > 16 and max(line["policy/error"] for line in lines) < 1e-5


@pytest.mark.long
@pytest.mark.parametrize("env", [JaxCounter(), Counter], ids=["vectorised", "processes"])
def test_each_seed_has_its_own_network(env, monkeypatch):
    monkeypatch.setenv("SUREFOOT_CORES", "2")
    algorithm = extended(recipes.a2c(), Phase(AuxiliaryNetwork("own", mlp, output, 1.0), [fit], SGD))
    runs = surefoot.train_seeds(algorithm, env, seeds=[0, 1], steps=32, num_envs=2, rollout_steps=8, **SMALL)
    alone = quick_train(algorithm, env, seed=1)
    assert flat(runs[1].networks) == pytest.approx(flat(alone.networks), abs=1e-5)
    assert flat(runs[0].networks) != pytest.approx(flat(alone.networks), abs=0.01)


def trunk(inputs, outputs, key):
    return eqx.nn.MLP(inputs, outputs, 4, 1, key=key)


def test_a_trunk_of_one_s_own_is_shared_and_an_auxiliary_loss_reaches_it():
    def decoding(s):
        return s.mean(jax.vmap(jax.vmap(s.network("own")))(s.shared) ** 2), {}

    own = AuxiliaryNetwork("own", lambda inputs, key: linear(5, key))
    algorithm = Algorithm([Phase(["policy", own], [decoding], SGD), Phase("critic", [terms.SquaredError(0.0)], SGD)])
    state = make_state(algorithm, shared_network=trunk, shared_hidden=[5])
    after, _ = surefoot.update(algorithm, state, random_batch(state), KEY)
    moved = {
        name for name, network in after.model.networks.items() if not same_bits(network, state.model.networks[name])
    }
    assert moved == {"shared"} and isinstance(after.model.networks["shared"].body, eqx.nn.MLP)
    assert after.model.networks["policy"].widths == after.model.networks["critic"].widths == (5,)


@pytest.mark.long
def test_such_a_trunk_learns_within_the_kl_limit_and_is_saved_and_exported(tmp_path):
    both = Phase(["policy", "critic"], [terms.Surrogate(), terms.SquaredError(0.1)], optim.NaturalStep(0.02))
    sizes = {"num_envs": 64, "rollout_steps": 1, "updates": 60}
    run = quick_train(Algorithm([both]), JaxTarget(), shared_network=trunk, out=tmp_path, **sizes)
    assert surefoot.evaluate(run, JaxTarget(), episodes=40).mean > -0.1  # doing nothing gives −0.33
    assert all(line["policy/kl"] <= 0.02 for line in run.metrics)
    with pytest.raises(SettingError, match="pass shared_network= again"):
        surefoot.load(tmp_path)
    loaded = surefoot.load(tmp_path, shared_network=trunk)
    assert loaded.act([0.5])[0] == run.policy.act([0.5])[0] and surefoot.export(loaded, tmp_path / "policy.c").exists()


def own_phase(signal=None, make=linear, term=fit, rule=SGD, name="own"):
    return Phase(AuxiliaryNetwork(name, make, signal), [term], rule)


@pytest.mark.parametrize(
    ("phases", "error", "message"),
    [
        (lambda: [own_phase(name="critic")], SettingError, "cannot be called 'critic'"),
        (lambda: [own_phase(make=trunk)], SettingError, r"function of \(inputs, key\)"),
        (lambda: [own_phase(make=lambda inputs, key: jnp.tanh)], SettingError, "no float arrays"),
        (lambda: [own_phase(), own_phase(make=mlp)], SettingError, "Two different networks"),
        (lambda: [AuxiliaryNetwork("own", linear, reward_weight=1)], SettingError, "no signal"),
        (lambda: [own_phase(lambda s: s.features)], SettingError, r"must be \[time, env\]"),
        (lambda: [own_phase(lambda s: s.advantage)], IncompatibleError, "no advantages or targets yet"),
        (lambda: [own_phase(rule=optim.NaturalStep())], IncompatibleError, "no KL to limit"),
        (lambda: [own_phase(name="other")], IncompatibleError, "AuxiliaryNetwork named 'own'"),
        (lambda: [own_phase(term=terms.Entropy())], IncompatibleError, "does not move"),
        (lambda: [own_phase(), Phase(Critic("own"), [fit], SGD)], SettingError, "Rename the Critic"),
        (lambda: [own_phase(output), Phase(Critic("c", "own", limit=1), [fit], SGD)], IncompatibleError, "a limit"),
    ],
)
def test_what_makes_no_sense_is_refused(phases, error, message):
    with pytest.raises(error, match=message):
        quick_train(Algorithm([*phases(), Phase("policy", [terms.Surrogate()], SGD)]), JaxCounter())


def test_a_replay_of_single_steps_takes_no_learnt_signal():
    with pytest.raises(IncompatibleError, match="no learnt signal"):
        extended(recipes.trpo_q(), own_phase(output))

"""Further critics, against sums that can be worked out by hand."""

import pytest

import surefoot
from surefoot import Algorithm, Critic, Phase, errors, optim, recipes, terms

from support.build import quick_train, same_bits
from support.envs import JaxCounter
from support.grids import further


def with_critic(critic, *policy_terms):
    fit = Phase(critic, [terms.SquaredError()], optim.LBFGS())
    policy = Phase("policy", [terms.Surrogate(), *policy_terms], optim.NaturalStep())
    return Algorithm([policy, recipes.critic_phase(critic_epochs=1), fit], gamma=0.9)


@pytest.mark.parametrize(
    ("critic", "first_value"),
    [
        (Critic("t", gamma=0.5), 1 + 0.5 * 2 + 0.25 * 3),
        further(Critic("heat", signal=lambda batch: 1000 * batch.reward), 1000 * (1 + 0.9 + 0.81)),
    ],
    ids=["info", "function"],
)
def test_a_critic_learns_its_own_signal_under_its_own_discount(critic, first_value):
    def probe(s):
        fit = s.fit(critic.name)
        first = s.batch.time == 0
        in_units = s._live.model.normalizers.scale(critic.name) * fit.old
        measured = {"first": in_units.mean(where=first), "error": s.mean(abs(s.advantage_of(critic.name)))}
        return 0.0 * s.mean(s.ratio), measured

    lines = quick_train(with_critic(critic, probe), JaxCounter(), updates=12, rollout_steps=12).metrics
    assert lines[-1]["policy/first"] == pytest.approx(first_value, rel=0.02)
    assert lines[-1]["policy/error"] < 0.02 * first_value < lines[0]["policy/error"]
    assert lines[-1][f"value/{critic.name}/explained_variance"] > 0.99


@pytest.mark.long
def test_it_is_saved_and_resumed(tmp_path):
    algorithm = with_critic(Critic("t", gamma=0.5))
    whole = quick_train(algorithm, JaxCounter(), updates=3)
    quick_train(algorithm, JaxCounter(), updates=3, out=tmp_path / "run", callback=lambda report: True)
    surefoot.resume(tmp_path / "run", algorithm=algorithm, env=JaxCounter())
    assert same_bits(surefoot.load(tmp_path / "run")._model, whole.policy._model)


def test_a_critic_that_no_phase_trains_is_named():
    def term(s):
        return s.mean(s.ratio * s.advantage_of("cost")), {}

    with pytest.raises(errors.IncompatibleError, match="'cost'"):
        quick_train(with_critic(Critic("t"), term), JaxCounter())

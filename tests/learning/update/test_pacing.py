"""A batch in which little happened takes a short step."""

import pytest

import surefoot
from surefoot import recipes

from support.build import KEY, linear, make_state, random_batch
from support.envs import box


@pytest.mark.parametrize(
    ("pacing", "size", "pace"), [(1, 1, 1), (1, 3, 1), (1, 0.2, 0.04 / (0.25 * 0.952)), (1, 0.001, 0.01), (0, 0.2, 1)]
)
def test_the_step_follows_the_variance_of_the_advantages(pacing, size, pace):
    """The critic gives 0 and nothing is discounted, so the advantages are the rewards."""
    algorithm = recipes.trpo(
        max_kl=0.01, gamma=0.0, entropy_weight=0, damping=1e-4, critic_learning_rate=0, pacing=pacing
    )
    state = make_state(algorithm, box(-1, 1), critic_network=linear(), normalize_rewards=False)
    batch = random_batch(state, steps=32)
    after, _ = surefoot.update(algorithm, state, batch, KEY)
    _, metrics = surefoot.update(
        algorithm, after._replace(model=state.model), batch.replace(reward=size * batch.reward), KEY
    )
    assert metrics["policy/pace"] == pytest.approx(pace, rel=1e-4)
    assert 0.5 * pace * 0.01 < metrics["policy/kl"] <= pace * 0.01 and metrics["policy/max_kl"] == pytest.approx(0.01)

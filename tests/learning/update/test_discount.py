"""The default discount, which follows how episodes end."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import surefoot
from surefoot import recipes
from surefoot._core.scheduling import for_dimensions

from support.build import KEY, make_state, quick_train, random_batch
from support.envs import Counter, box


def discount(s):
    return jnp.zeros(()), {"gamma": s.gamma}


@pytest.mark.parametrize(
    ("truncates", "given", "wanted"), [(True, {}, 0.998), (False, {}, 0.995), (False, {"gamma": 0.998}, 0.998)]
)
def test_a_plant_that_falls_gets_a_nearer_horizon_unless_one_is_given(truncates, given, wanted, tmp_path):
    def env():
        return Counter(8, truncates, action_space=box(-1, 1))

    settings = {"extra_terms": [discount], "restore_episodes": True, **given}
    quick_train("trpo", env, 3, out=tmp_path, callback=lambda _: True, **settings)
    resumed = surefoot.resume(tmp_path, env=env, extra_terms=[discount])
    assert [line["policy/gamma"] for line in resumed.metrics] == pytest.approx([wanted] * 3)


@pytest.mark.parametrize(("changes", "wanted"), [({}, [0.998 - 0.003 / 3, 0.996]), ({"gamma": 0.9}, [0.9, 0.9])])
def test_it_moves_by_the_share_of_all_episodes_so_far_and_never_rises(changes, wanted):
    algorithm = dataclasses.replace(recipes.trpo(extra_terms=[discount]), **changes)
    state = make_state(algorithm, box())
    found = []
    for ends in np.array([[1, 0, 0], [1, 1, 1]], bool)[..., None]:
        batch = random_batch(state, 3, 1).replace(terminated=ends, truncated=~ends)
        state, metrics = surefoot.update(algorithm, state, batch, KEY)
        found.append(metrics["policy/gamma"])
    assert found == pytest.approx(wanted)


def test_under_limits_trpo_q_looks_further_ahead_and_has_white_noise_unless_told_otherwise():
    free = recipes.trpo_q()
    limited = recipes.trpo_q(cost_limits={"wear": 1})
    told = recipes.trpo_q(cost_limits={"wear": 1}, gamma=0.9, noise_correlation=0.5)
    assert [for_dimensions(each.gamma, 1) for each in (free, limited, told)] == [0.995, 0.996, 0.9]
    assert [each.exploration.noise_correlation for each in (limited, told)] == [0, 0.5]

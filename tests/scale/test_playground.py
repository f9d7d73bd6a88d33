import numpy as np
import pytest

from surefoot.errors import EnvError

from support.build import collect


def test_a_playground_environment_steps_and_is_reset_at_its_time_limit():
    batch, _ = collect("playground/CartpoleBalance", 7, env_kwargs={"episode_length": 5})
    assert batch.time[:, 0].tolist() == [0, 1, 2, 3, 4, 0, 1] and batch.truncated[4].all()
    assert batch.obs.shape == (7, 2, 5) and (batch.reward > 0.5).all()  # it starts upright
    assert np.array_equal(batch.next_obs[:4], batch.obs[1:5]) and (batch.next_obs[4] != batch.obs[5]).any()
    with pytest.raises(EnvError, match="Did you mean 'playground/CartpoleBalance'"):
        collect("playground/CartpoleBalanse", 1)

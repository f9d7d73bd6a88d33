"""A loop of your own around `update`. The task is one step long: name the sign of the observation."""

import jax
import numpy as np
from gymnasium import spaces

import surefoot

algorithm = surefoot.recipes.trpo(max_kl=0.05)
state = surefoot.initial_state(algorithm, spaces.Box(-1, 1, (1,)), spaces.Discrete(2), hidden=[16], critic_hidden=[16])
rng = np.random.default_rng(0)
yes = np.ones((1, 32), bool)

for index in range(12):
    obs = rng.choice(np.float32([-1, 1]), (32, 1))
    policy = surefoot.policy_of(state)
    action, _ = policy.act_batch(obs, deterministic=False, rng=rng)
    log_prob = [policy.distribution(x).log_prob(a) for x, a in zip(obs, action, strict=True)]
    batch = surefoot.Batch(  # every array is [time, env, ...]
        obs=obs[None],
        action=action[None],
        log_prob=np.float32([log_prob]),
        reward=np.float32([action == (obs[:, 0] > 0)]),
        terminated=yes,
        truncated=~yes,
        next_obs=obs[None],
        time=np.zeros((1, 32), int),
        valid=yes,
    )
    state, metrics = surefoot.update(algorithm, state, batch, jax.random.key(index))

obs = rng.choice(np.float32([-1, 1]), (50, 1))
right = surefoot.policy_of(state).act_batch(obs)[0] == (obs[:, 0] > 0)
print({"right": int(right.sum()), "policy/kl": float(metrics["policy/kl"])})

"""One timed run of one library, for speed.py, which starts it in that library's virtual environment.

All use 16 environments of 128 steps, 64-64 tanh networks, and 10 epochs of minibatches of 128. Start-up,
compilation and the first updates are left out.
"""

import json
import statistics
import sys
import time

ENVS = 16
STEPS = 128
EPOCHS = 10
MINIBATCH = 128
SOLVER_STEPS = 15
WARM_UP = 3
BATCH = ENVS * STEPS


def surefoot(algorithm, env, updates, layers="plain"):
    import surefoot
    from surefoot._core.jax_settings import own_this_process

    own_this_process()  # as the command line does
    trpo = {"cg_steps": SOLVER_STEPS, "max_kl": 0.01, "damping": 0.1}
    style = (
        {"activation": "tanh", "layer_norm": False} if layers == "plain" else {"activation": "relu", "layer_norm": True}
    )
    ppo = {"epochs": EPOCHS, "minibatch": MINIBATCH, "learning_rate": 3e-4}
    metrics = surefoot.train(
        algorithm,
        env,
        # Long enough for a real run's number of workers, but a compiled environment must not run ahead of the clock.
        steps=(WARM_UP + updates) * BATCH if env.startswith("gymnax") else 1_000_000,
        callback=lambda report: report["step"] >= (WARM_UP + updates) * BATCH,
        num_envs=ENVS,
        rollout_steps=STEPS,
        gae_lambda=0.95,
        entropy_weight=0,
        distribution="gaussian",
        noise_correlation=0,
        critic_hidden=[64, 64],
        **style,
        **{f"critic_{name}": value for name, value in style.items()},
        critic_epochs=EPOCHS,
        critic_batch=MINIBATCH,
        **trpo if algorithm == "trpo" else ppo,
    ).metrics
    seconds = metrics[-1]["seconds"] - metrics[WARM_UP - 1]["seconds"]
    return seconds, [line["time/update"] for line in metrics[WARM_UP:]]


def sb3(_, env, updates):
    from sb3_contrib import TRPO
    from stable_baselines3.common.env_util import make_vec_env

    spans = []

    class Timed(TRPO):
        def train(self):
            began = time.perf_counter()
            super().train()
            spans.append((began, time.perf_counter()))

    settings = {"n_steps": STEPS, "batch_size": MINIBATCH, "n_critic_updates": EPOCHS, "cg_max_steps": SOLVER_STEPS}
    Timed("MlpPolicy", make_vec_env(env, ENVS, seed=0), seed=0, **settings).learn((WARM_UP + updates) * BATCH)
    return spans[-1][1] - spans[WARM_UP - 1][1], [end - began for began, end in spans[WARM_UP:]]


def rejax(_, env, updates):
    import jax
    from rejax import PPO

    algorithm = PPO.create(
        env=env,
        num_envs=ENVS,
        num_steps=STEPS,
        num_epochs=EPOCHS,
        num_minibatches=BATCH // MINIBATCH,
        total_timesteps=updates * BATCH,
        eval_freq=updates * BATCH,
        learning_rate=3e-4,
        max_grad_norm=0.5,
        normalize_observations=True,
        normalize_rewards=True,
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: 0)
    train = jax.jit(algorithm.train).lower(jax.random.PRNGKey(0)).compile()
    began = time.perf_counter()
    jax.block_until_ready(train(jax.random.PRNGKey(0)))
    return time.perf_counter() - began, []


if __name__ == "__main__":
    library, algorithm, env, updates, *more = sys.argv[1:]
    seconds, update_times = {"surefoot": surefoot, "sb3": sb3, "rejax": rejax}[library](
        algorithm, env, int(updates), *more
    )
    update_rate = 1 / statistics.median(update_times) if update_times else None
    print(json.dumps({"steps/s": int(updates) * BATCH / seconds, "updates/s": update_rate}))

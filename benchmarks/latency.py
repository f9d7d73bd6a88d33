"""How long a control loop waits for Surefoot. Run it on an otherwise idle machine.

python benchmarks/latency.py
"""

import json
import statistics
import sys
import tempfile
import time

import gymnasium
import numpy as np
from peers import result_of

RATE = 200
TICKS = 24_000
EPISODE_TICKS = 200
ROUNDS = 7
ACTIONS = 5000


def background_ticks():
    """`trpo` with its defaults learns to hold a motor's speed, and saves a checkpoint after every update."""
    import surefoot

    spaces = gymnasium.spaces.Box(-np.inf, np.inf, (1,)), gymnasium.spaces.Box(0, 24, (1,))
    speed = np.zeros(1)
    spent = []
    with (
        tempfile.TemporaryDirectory() as folder,
        surefoot.Learner(
            "trpo", *spaces, steps=TICKS, simulator=True, background=True, out=folder, compile_cache=False
        ) as learner,
    ):
        due = time.perf_counter()
        while not learner.finished:
            ends = (len(spent) + 1) % EPISODE_TICKS == 0
            began = time.perf_counter()
            speed = speed + (100 * learner.act(speed) - 10 * speed) / RATE
            learner.observe(speed, -abs(speed[0] - 100), False, ends)
            spent.append(1000 * (time.perf_counter() - began))
            speed = speed * (not ends)
            due = due + 1 / RATE
            time.sleep(max(due - time.perf_counter(), 0))
    median, most_of_all = np.quantile(spent, [0.5, 0.999])
    dropped = sum(line["background/dropped_steps"] for line in learner.metrics)
    print(
        f"{len(spent):,} ticks at {RATE} Hz, {len(learner.metrics)} updates, {dropped} steps dropped: median "
        f"{median:.2f} ms, 99.9% under {most_of_all:.2f} ms, first {spent[0]:.2f} ms, longest {max(spent):.1f} ms"
    )


def milliseconds_per_action(library):
    """Of a 64-64 tanh Gaussian policy for HalfCheetah, in a process that is set up as a user's own is."""
    env = gymnasium.make("HalfCheetah-v5")
    if library == "surefoot":
        import surefoot

        act = surefoot.train("ppo", env, steps=1, rollout_steps=64).policy.act
    else:
        from sb3_contrib import TRPO

        model = TRPO("MlpPolicy", env)
        act = lambda obs: model.predict(obs, deterministic=True)  # noqa: E731
    obs = env.reset(seed=0)[0]
    spent = []
    for _ in range(ACTIONS):
        began = time.perf_counter()
        act(obs)
        spent.append(time.perf_counter() - began)
    return 1000 * statistics.median(spent)


def beside_the_peer():
    times = np.array([[result_of(name, "latency.py", name) for name in ("surefoot", "sb3")] for _ in range(ROUNDS)])
    (ours, theirs) = np.median(times, 0)
    (least, ratio, most) = np.quantile(times[:, 1] / times[:, 0], [0, 0.5, 1])
    print(f"act {ours:.3f} ms, predict {theirs:.3f} ms: {ratio:.2f}× as quick ({least:.2f} to {most:.2f})")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(milliseconds_per_action(sys.argv[1])))
    else:
        background_ticks()
        beside_the_peer()

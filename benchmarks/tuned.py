"""Settings that were tuned on the benchmarks' own tasks, which the number of actions tells apart.

They show what tuning can add to the defaults. They do not carry over to other tasks.
"""


def _by_actions(cases):
    return "dimensions:" + ";".join(f"{least}={value}" for least, value in cases.items())


TUNED = {
    "trpo": {
        "num_envs": 8,
        "rollout_steps": 128,
        "pacing": 0,
        "entropy_weight": _by_actions(
            {
                0: "piecewise:0=0.1,0.6=0",
                1: "piecewise:0.5=0.1,0.9=0",
                2: "piecewise:0.3=0.1,0.8=0",
                3: "piecewise:0=0.05,0.6=0.03,0.9=0",
                6: "piecewise:0=0.025,0.8=0",
                8: "piecewise:0=0.02,0.6=0",
            }
        ),
        "noise_correlation": _by_actions(
            {
                0: 0,
                1: "piecewise:0.35=0.8,0.7=0",
                2: "piecewise:0.65=0.8,0.95=0",
                3: "piecewise:0.5=0.5,0.85=0",
                6: "piecewise:0.03=0,0.1=0.7,0.45=0.7,0.85=0",
                8: 0,
            }
        ),
        "noise_hold": _by_actions({0: 8, 1: "piecewise:0.03=24,0.1=8", 2: 8, 6: 4}),
        "gamma": _by_actions({0: 0.995, 2: 0.998, 3: 0.995}),
        "gae_lambda": _by_actions({0: 0.85, 2: 0.9, 3: 0.85}),
        "damping": _by_actions({0: 0.4, 1: 0.1, 8: 0.4}),
        "initial_std": _by_actions({0: 0.8, 6: 0.5, 9: 0.7, 14: 1}),
    },
    "trpo-q": {
        "noise_correlation": _by_actions({0: "piecewise:0.12=1,0.3=0.5,0.6=0", 3: 0}),
        "noise_hold": 32,
        "pessimism": _by_actions({0: 0.5, 6: 0.15, 7: 0.75}),
        "gamma": _by_actions({0: 0.99, 3: 0.995, 6: 0.99}),
        "n_step": _by_actions({0: 3, 7: 1}),
    },
}
TUNED["soft_actor_critic:sac"] = TUNED["trpo-q"]

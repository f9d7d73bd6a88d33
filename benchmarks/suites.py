"""The learning runs whose results the manual reports."""

from dataclasses import dataclass, field, replace

# Defaults are screened on other seeds.
HELD_OUT = range(200, 205)
HELD_OUT_FOR_MODELS = range(220, 223)
HELD_OUT_FOR_DEFAULTS = range(320, 323)
HELD_OUT_FOR_PPO = range(250, 253)
HELD_OUT_FOR_LIMITS = range(260, 263)
HELD_OUT_FOR_Q = range(270, 273)
# Humanoid's runs on those seeds prompted a change of the rule that narrows the noise.
HELD_OUT_FOR_Q_HUMANOID = range(330, 333)
# Runs on the seeds from 320 prompted `patience`, so the tasks on which it acts have seeds of their own.
HELD_OUT_FOR_PATIENCE = range(340, 343)
RUNNERS = ("Hopper", "Walker2d", "HalfCheetah", "Ant", "Humanoid")
ON_POLICY = ["trpo", "npg", "ppo", "ppo-penalty", "ppo-lbfgs"]
REPEAT_PREVIOUS = "popgym:popgym-RepeatPreviousEasy-v0"


@dataclass(frozen=True)
class Case:
    algorithm: str
    env: str
    steps: int
    seeds: range = range(100, 103)
    settings: dict = field(default_factory=dict)
    evaluate_on: str | None = None
    episodes: int = 100
    timed: bool = False
    library: str = "surefoot"
    dead: int = 0
    price: float = 0

    @property
    def name(self):
        changes = {name: value for name, value in {"dead": self.dead, "price": self.price}.items() if value}
        settings = [f"{name}={value}" for name, value in (self.settings | changes).items()]
        return " ".join([self.algorithm, self.env, str(self.steps), *settings])


def mujoco(algorithm, task, steps, seeds=HELD_OUT, episodes=20, timed=False):
    return Case(algorithm, f"envpool/{task}-v5", steps, seeds, {}, f"{task}-v5", episodes, timed)


def race(task, **peer_settings):
    ours = mujoco("trpo", task, 1_000_000, HELD_OUT_FOR_DEFAULTS, timed=True)
    theirs = replace(ours, algorithm="sb3-contrib-trpo", env=f"{task}-v5", settings=peer_settings, library="sb3")
    return ours, replace(theirs, seeds=HELD_OUT[:3])


RACES = {"Hopper": race("Hopper"), "Walker2d": race("Walker2d"), "HalfCheetah": race("HalfCheetah", target_kl=0.04)}


def seeds_for_defaults(algorithm, env):
    if algorithm == "trpo-q":
        return HELD_OUT_FOR_Q_HUMANOID if "Humanoid" in env else HELD_OUT_FOR_Q
    if algorithm == "trpo":
        return HELD_OUT_FOR_PATIENCE if "MountainCar" in env else HELD_OUT_FOR_DEFAULTS
    return HELD_OUT_FOR_PPO


def by_default(algorithm, task, steps):
    """MuJoCo's tasks are scored on Gymnasium."""
    seeds = seeds_for_defaults(algorithm, task)
    return Case(algorithm, f"envpool/{task}", steps, seeds, {}, task if task.endswith("-v5") else None, episodes=20)


def limited(algorithm, task, steps=1_000_000, seeds=HELD_OUT[:3]):
    """`velocity.py` has these tasks."""
    return Case(algorithm, f"velocity/{task}", steps, seeds, episodes=20)


SUITES = {
    "control": [
        Case("trpo", "CartPole-v1", 100_000),
        *(Case(name, "CartPole-v1", 50_000) for name in ("npg", "ppo", "ppo-penalty")),
        *(Case(name, "CartPole-v1", 100_000) for name in ("trpo-replay", "ppo-replay", "a2c", "retrace-q")),
        Case("ppo-lbfgs", "CartPole-v1", 200_000),
        Case("cem", "gymnax/CartPole-v1", 1_000_000, evaluate_on="CartPole-v1"),
        Case("trpo", "Pendulum-v1", 300_000),
        *(Case(name, "gymnax/Pendulum-v1", 300_000, evaluate_on="Pendulum-v1") for name in ON_POLICY[1:]),
        Case("a2c", "gymnax/Pendulum-v1", 1_000_000, evaluate_on="Pendulum-v1"),
        Case("cem", "gymnax/Pendulum-v1", 5_000_000, evaluate_on="Pendulum-v1"),
    ],
    "more-control": [
        Case("trpo", f"envpool/{task}", steps, HELD_OUT[:3])
        for task, steps in {"Acrobot-v1": 100_000, "LunarLander-v3": 300_000}.items()
    ],
    # It shares cases with the next, and comes first so that they are timed.
    "race": [case for side in zip(*RACES.values(), strict=True) for case in side],
    "defaults": [
        *(by_default("trpo", f"{task}-v5", 1_000_000) for task in (*RUNNERS, "Swimmer")),
        *(
            by_default("trpo", f"{task}-v1", 1_000_000)
            for task in ("CartpoleSwingup", "PendulumSwingup", "CheetahRun", "WalkerRun", "FingerSpin")
        ),
        by_default("trpo", "MountainCarContinuous-v0", 100_000),
        by_default("trpo", "LunarLanderContinuous-v3", 300_000),
        by_default("trpo", "BipedalWalker-v3", 500_000),
        *(by_default("trpo-q", f"{task}-v5", 100_000) for task in RUNNERS),
    ],
    "structure": [
        *(
            Case(name, REPEAT_PREVIOUS, 200_000, settings=settings)
            for name in ("trpo", "ppo")
            for settings in ({"memory": "gru"}, {})
        ),
        Case("trpo", "Taxi-v4", 200_000, episodes=500),
        Case("trpo", "gymnax/Breakout-MinAtar", 150_000),
    ],
    "limits": [
        *(
            limited(name, task)
            for name in ("cpo", "trpo-lagrangian")
            for task in ("Hopper", "Walker2d", "HalfCheetah", "Ant")
        ),
        *(limited("ppo-lagrangian", task) for task in ("Hopper", "HalfCheetah")),
    ],
    "limits-few-samples": [
        limited("trpo-q", task, 300_000, HELD_OUT_FOR_LIMITS) for task in ("Hopper", "Walker2d", "HalfCheetah", "Ant")
    ],
    "dead-actuators": [
        Case(name, f"envpool/{task}", steps, seeds_for_defaults(name, task), episodes=20, dead=dead)
        for name, task, steps, dead in [
            ("trpo", "Swimmer-v5", 500_000, 1),
            ("trpo", "Swimmer-v5", 500_000, 5),
            ("trpo", "MountainCarContinuous-v0", 100_000, 5),
            ("ppo", "MountainCarContinuous-v0", 100_000, 5),
            ("trpo-q", "MountainCarContinuous-v0", 20_000, 2),
        ]
    ],
    "learnt-model": [
        Case("trpo-model", "Pendulum-v1", 1000, HELD_OUT_FOR_MODELS),
        *(
            Case("trpo-model", f"envpool/{task}-v1", 10_000, HELD_OUT_FOR_MODELS, episodes=20)
            for task in ("CartpoleSwingup", "ReacherEasy")
        ),
        *(
            mujoco(name, task, 50_000, HELD_OUT_FOR_MODELS)
            for name in ("trpo-model", "trpo-q")
            for task in ("Hopper", "HalfCheetah")
        ),
    ],
    "replay": [
        mujoco(name, task, 300_000)
        for task in ("Hopper", "Walker2d", "HalfCheetah")
        for name in ("trpo", "trpo-replay")
    ],
}

# Few seeds stall, so it takes more than three to tell how many.
SUITES["stalls"] = [
    replace(SUITES["dead-actuators"][0], seeds=range(340, 350), settings=settings)
    for settings in ({}, {"gae_lambda": 0.96})
]

# Each of `trpo`'s rules is switched off on a task that it is meant for. A given correlation does not shrink.
SUITES["rules"] = [
    replace(case, settings=settings)
    for case, switched_off in [
        (mujoco("trpo", "Hopper", 1_000_000, HELD_OUT_FOR_DEFAULTS), {"gamma": 0.998}),
        (mujoco("trpo", "Hopper", 1_000_000, HELD_OUT_FOR_DEFAULTS), {"noise_correlation": "piecewise:0.5=0.9,0.85=0"}),
        (SUITES["dead-actuators"][0], {"noise_correlation": 0}),
        (mujoco("trpo", "InvertedDoublePendulum", 300_000, HELD_OUT_FOR_DEFAULTS), {"pacing": 0}),
    ]
    for settings in ({}, switched_off)
]

# These sparse tasks are given a small price on effort. `patience` was chosen with the first two in view.
SUITES["priced-effort"] = [
    Case("trpo", f"envpool/{task}-v1", 1_000_000, HELD_OUT_FOR_PATIENCE, settings, episodes=20, price=0.05)
    for task in ("PendulumSwingup", "CartpoleSwingupSparse", "PointMassEasy")
    for settings in ({}, {"patience": 0})
]

"""The learning runs whose results the manual reports."""

from dataclasses import dataclass, field, replace

# Defaults are screened on other seeds.
HELD_OUT = range(200, 205)
# Those seeds did inform the defaults for two actions, so such tasks have seeds of their own.
HELD_OUT_FOR_TWO = range(210, 215)
HELD_OUT_FOR_MODELS = range(220, 223)
HELD_OUT_FOR_DEFAULTS = range(320, 323)
HELD_OUT_FOR_PPO = range(250, 253)
HELD_OUT_FOR_LIMITS = range(260, 263)
HELD_OUT_FOR_Q = range(270, 273)
# Humanoid's runs on those seeds prompted a change of the rule that narrows the noise.
HELD_OUT_FOR_Q_HUMANOID = range(330, 333)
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
    tuned: bool = False

    @property
    def name(self):
        settings = [f"{name}={value}" for name, value in self.settings.items()] + [f"dead={self.dead}"] * bool(
            self.dead
        )
        return " ".join([self.algorithm, self.env, str(self.steps), *settings, *["tuned"] * self.tuned])


def mujoco(algorithm, task, steps, seeds=HELD_OUT, episodes=20, timed=False):
    return Case(algorithm, f"envpool/{task}-v5", steps, seeds, {}, f"{task}-v5", episodes, timed)


def one_step(algorithm, task, steps):
    return replace(mujoco(algorithm, task, steps, HELD_OUT[:3]), settings={"n_step": 1}, tuned=True)


def race(task, **peer_settings):
    ours = mujoco("trpo", task, 1_000_000, HELD_OUT_FOR_DEFAULTS, timed=True)
    theirs = replace(ours, algorithm="sb3-contrib-trpo", env=f"{task}-v5", settings=peer_settings, library="sb3")
    return ours, replace(theirs, seeds=HELD_OUT[:3])


RACES = {"Hopper": race("Hopper"), "Walker2d": race("Walker2d"), "HalfCheetah": race("HalfCheetah", target_kl=0.04)}

# The peer's curves take an hour, so this short run scales their times to the machine that Surefoot's are from.
PEER_TIMINGS = {task: replace(peer, steps=30_000, seeds=HELD_OUT[:1], episodes=1) for task, (_, peer) in RACES.items()}


def seeds_for_defaults(algorithm, env):
    if algorithm == "trpo-q":
        return HELD_OUT_FOR_Q_HUMANOID if "Humanoid" in env else HELD_OUT_FOR_Q
    return HELD_OUT_FOR_DEFAULTS if algorithm == "trpo" else HELD_OUT_FOR_PPO


def tuned(*cases):
    return [replace(case, tuned=True) for case in cases]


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
    "hard": tuned(
        *(
            Case("trpo", f"envpool/{task}-v1", 1_000_000, HELD_OUT[:3], episodes=20)
            for task in ("CartpoleSwingup", "PendulumSwingup", "CheetahRun", "WalkerRun")
        ),
        Case("trpo", "envpool/FingerSpin-v1", 1_000_000, HELD_OUT_FOR_TWO[:3], episodes=20),
        mujoco("trpo", "Swimmer", 1_000_000, HELD_OUT_FOR_TWO[:3]),
        Case("trpo", "envpool/MountainCarContinuous-v0", 100_000, HELD_OUT[:3], episodes=20),
        Case("trpo", "envpool/LunarLanderContinuous-v3", 300_000, HELD_OUT_FOR_TWO, episodes=20),
        Case("trpo", "envpool/BipedalWalker-v3", 500_000, HELD_OUT, episodes=20),
    ),
    "mujoco": tuned(*(mujoco("trpo", task, 1_000_000, HELD_OUT[:3]) for task in (*RACES, "Ant", "Humanoid"))),
    "race": [case for side in zip(*RACES.values(), strict=True) for case in side],
    "peer-timing": list(PEER_TIMINGS.values()),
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
    "few-samples": tuned(
        *(
            mujoco("trpo-q", task, steps, HELD_OUT[:3], timed=(task, steps) == ("Walker2d", 100_000))
            for steps in (100_000, 300_000)
            for task in ("Hopper", "Walker2d", "HalfCheetah", "Ant", "Humanoid")
        )
    ),
    "few-samples-small": tuned(
        *(
            Case("trpo-q", task, 20_000, HELD_OUT[:3], episodes=20)
            for task in ("CartPole-v1", "Acrobot-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0")
        ),
        *(
            Case("trpo-q", f"envpool/{task}-v3", 150_000, HELD_OUT[:3], episodes=20)
            for task in ("LunarLander", "LunarLanderContinuous", "BipedalWalker")
        ),
    ),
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
    "n-step": [one_step("trpo-q", task, steps) for steps in (100_000, 300_000) for task in ("Walker2d", "HalfCheetah")],
    "adam-actor": [one_step("soft_actor_critic:sac", task, 100_000) for task in ("Walker2d", "HalfCheetah")],
    "replay": [
        mujoco(name, task, 300_000)
        for task in ("Hopper", "Walker2d", "HalfCheetah")
        for name in ("trpo", "trpo-replay")
    ],
}

# What has tuned settings is run with the defaults too.
SUITES["defaults"] = [
    replace(case, seeds=seeds_for_defaults(case.algorithm, case.env), tuned=False)
    for suite in ("mujoco", "hard", "few-samples")
    for case in SUITES[suite]
    if case.algorithm == "trpo" or case.steps == 100_000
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

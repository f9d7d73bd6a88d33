"""The learning runs whose results the manual reports."""

from dataclasses import dataclass, field

ON_POLICY = ["trpo", "npg", "ppo", "ppo-penalty", "ppo-lbfgs"]
REPEAT_PREVIOUS = "popgym:popgym-RepeatPreviousEasy-v0"


@dataclass(frozen=True)
class Case:
    algorithm: str
    env: str
    steps: int
    seeds: int = 3
    settings: dict = field(default_factory=dict)
    evaluate_on: str | None = None
    episodes: int = 100

    @property
    def name(self):
        settings = [f"{name}={value}" for name, value in self.settings.items()]
        return " ".join([self.algorithm, self.env, str(self.steps), *settings])


def mujoco(algorithm, task, steps, seeds):
    return Case(algorithm, f"envpool/{task}-v5", steps, seeds, evaluate_on=f"{task}-v5", episodes=10)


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
    "hopper": [mujoco("ppo", "Hopper", 1_000_000, 2)],
    "structure": [
        *(
            Case(name, REPEAT_PREVIOUS, 200_000, settings=settings)
            for name in ("trpo", "ppo")
            for settings in ({"memory": "gru"}, {})
        ),
        Case("trpo", "Taxi-v4", 200_000, episodes=500),
        Case("trpo", "gymnax/Breakout-MinAtar", 150_000),
    ],
    "replay": [
        mujoco(name, task, 300_000, 5)
        for task in ("Hopper", "Walker2d", "HalfCheetah")
        for name in ("trpo", "trpo-replay")
    ],
}

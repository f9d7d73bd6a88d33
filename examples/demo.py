"""From a tank's equations to a controller that beats its tuned PID, and the evidence on both."""

import jax.numpy as jnp

import surefoot


def tank(x, u, p):
    area = 0.5 + 12 * x["level"] ** 2
    return {"level": (u["inflow"] - p["valve"] * jnp.sqrt(x["level"])) / area}


plant = surefoot.Plant(
    tank,
    dt=1.0,
    states={"level": (0.3, 0.7)},
    inputs={"inflow": (0, 1)},
    parameters={"valve": (0.4, 0.6)},
    noise={"level": 0.002},
    delay=(1.5, 2.5),
)
task = surefoot.Task(plant, setpoints={"level": (0.2, 0.9)}, limits={"level": (0, 1)}, duration=120)

pid = surefoot.tune_pid(task)
run = surefoot.train("trpo-diff", task, base=pid, progress=True)

controllers = {"PID": pid, "Surefoot": run.policy}
played = {name: surefoot.evaluate(each, task, episodes=1, record=True) for name, each in controllers.items()}
picture = surefoot.plot_episodes(played, "runs/demo/responses.png")
print(surefoot.assess(controllers, task, out="runs/demo/review.html", workers=1))
print(f"\nLook at {picture} and at runs/demo/review.html, and then read docs/plants.md.")

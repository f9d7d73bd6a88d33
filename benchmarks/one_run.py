"""One learning run, for learning.py, which starts it in the virtual environment of its library."""

import collections
import json
import os
import sys
import time

import gymnasium
import numpy as np
import velocity
from altered_tasks import Altered
from suites import SUITES

CURVE_POINTS = 20
TIMELINE_POINTS = 200
RECENT_EPISODES = 32


class LegalOnly(gymnasium.Wrapper):
    """Stops the benchmark at an action that `info["action_mask"]` forbade."""

    def reset(self, **arguments):
        obs, self.info = self.env.reset(**arguments)
        return obs, self.info

    def step(self, action):
        if not self.info["action_mask"][action]:
            raise RuntimeError(f"action {action} is illegal")
        *results, self.info = self.env.step(action)
        return *results, self.info


class Log:
    """Training returns, against steps and against the seconds since the process was launched."""

    def __init__(self, steps, launched):
        self.steps = steps
        self.launched = launched
        self.timeline = []
        self.recent = collections.deque(maxlen=RECENT_EPISODES)
        self.totals, self.counts = np.zeros((2, CURVE_POINTS))

    def add(self, step, returns):
        stretch = min((step - 1) * CURVE_POINTS // self.steps, CURVE_POINTS - 1)
        self.totals[stretch] += sum(returns)
        self.counts[stretch] += len(returns)
        self.recent.extend(returns)
        if self.recent and step * TIMELINE_POINTS >= self.steps * (len(self.timeline) + 1):
            self.timeline.append([round(time.time() - self.launched, 1), round(float(np.mean(self.recent)))])

    def curve(self):
        """The mean in equal stretches of the run. One in which no episode ended repeats the nearest before it."""
        filled = np.flatnonzero(self.counts)
        nearest = filled[np.maximum(np.searchsorted(filled, np.arange(CURVE_POINTS), "right") - 1, 0)]
        return (self.totals[nearest] / self.counts[nearest]).round(2).tolist()


def with_surefoot(case, seed, log):
    import surefoot
    from surefoot._core.jax_settings import own_this_process

    own_this_process()  # as the command line does

    def note(report):
        log.add(report["step"], [report["episode/return"]] * report["episode/count"])

    wrappers = [LegalOnly] if case.env == "Taxi-v4" else []
    # A timed run pays for all of its compilation.
    settings = {"wrappers": wrappers, "callback": note, "compile_cache": not case.timed} | case.settings
    trained_on = case.env
    env = case.evaluate_on or case.env
    count = {"trpo": 16, "trpo-q": 4}.get(case.algorithm, 8)  # each recipe's default
    if case.dead or case.price:
        task = case.env.removeprefix("envpool/")
        trained_on = Altered(task, case.dead, case.price, count, seed)
        env = Altered(task, case.dead, case.price, case.episodes, seed + 100)
    if (task := case.env.removeprefix("velocity/")) != case.env:
        trained_on, env = velocity.OnEnvPool(task, seed, count), lambda: velocity.OnGymnasium(task)
        settings["cost_limits"] = {"cost": velocity.LIMIT}
    run = surefoot.train(case.algorithm, trained_on, steps=case.steps, seed=seed, **settings)
    evaluation = surefoot.evaluate(run.last_policy, env, episodes=case.episodes, seed=seed, wrappers=wrappers)
    limited = [line for line in run.metrics if line["policy/max_kl"] is not None]
    over = sum(line["policy/kl"] > line["policy/max_kl"] for line in limited) if limited else None
    result = {"return": round(evaluation.mean, 2), "updates_over_limit": over}
    if evaluation.costs:
        in_training = np.mean([line["info/cost"] for line in run.metrics]) * run.metrics[-1]["step"]
        result |= {"cost": evaluation.costs["cost"], "training_cost": round(in_training)}
    return result


def with_sb3(case, seed, log):
    from sb3_contrib import TRPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    def note(variables, _):
        log.add(model.num_timesteps, [info["episode"]["r"] for info in variables["infos"] if "episode" in info])
        return True

    # The MuJoCo settings of RL Baselines3 Zoo, from its hyperparams/trpo.yml.
    envs = VecNormalize(make_vec_env(case.env, 2, seed=seed))
    zoo = {"n_steps": 1024, "batch_size": 128, "cg_max_steps": 25, "cg_damping": 0.1, "n_critic_updates": 20}
    model = TRPO("MlpPolicy", envs, learning_rate=1e-3, gae_lambda=0.95, seed=seed, **zoo, **case.settings)
    model.learn(case.steps, note)

    env = gymnasium.make(case.env)
    total = 0.0
    for episode in range(case.episodes):
        (obs, _) = env.reset(seed=1000 * seed + episode)
        ended = [False]
        while not any(ended):
            obs, reward, *ended, _ = env.step(model.predict(envs.normalize_obs(obs), deterministic=True)[0])
            total += float(reward)
    return {"return": round(total / case.episodes, 2)}


if __name__ == "__main__":
    name, seed, launched = sys.argv[1:]
    case = next(case for cases in SUITES.values() for case in cases if case.name == name)
    log = Log(case.steps, float(launched))
    result = {"surefoot": with_surefoot, "sb3": with_sb3}[case.library](case, int(seed), log)
    timeline = {"cores": len(os.sched_getaffinity(0)), "timeline": log.timeline} if case.timed else {}
    print(json.dumps({"case": name, "seed": int(seed), **result, "curve": log.curve(), **timeline}))

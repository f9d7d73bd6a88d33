import argparse
import json

import surefoot
from surefoot._cli.flags import add_flags
from surefoot._cli.own_code import add_policy_flags, open_policy
from surefoot._settings.run import GENERAL_SETTINGS

SUMMARY = "Play episodes with a saved policy and report their returns."
TAKES_OTHER_FLAGS = False
ENVIRONMENT = ("env", "env_kwargs", "wrappers")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--episodes", default="10", metavar="N", help="(default: 10)")
    parser.add_argument("--seed", default="0", metavar="N", help="(default: 0)")
    parser.add_argument("--stochastic", action="store_true", help="Sample actions instead of taking the mode.")
    parser.add_argument("--max-episode-steps", metavar="N", help="Cut episodes here. (default: the time limit)")
    parser.add_argument("--json", action="store_true", help="Print one object with mean, std, returns and lengths.")
    parser.add_argument("--video", metavar="FILE", help="Record the first episode, as MP4 or GIF.")
    parser.add_argument(
        "--num-envs", default=argparse.SUPPRESS, metavar="N", help="Played side by side. (default: up to 20)"
    )
    group = add_policy_flags(parser)
    group.add_argument("--env", default=argparse.SUPPRESS, help="The environment to play in.")
    add_flags(group, {name: GENERAL_SETTINGS[name] for name in ("env_kwargs", "wrappers")})


def run(arguments: argparse.Namespace, _: list[str]) -> None:
    policy, values = open_policy(arguments, also=[*ENVIRONMENT, "num_envs"])
    result = surefoot.evaluate(
        policy,
        values["env"],
        episodes=arguments.episodes,
        seed=arguments.seed,
        deterministic=not arguments.stochastic,
        num_envs=values["num_envs"],
        env_kwargs=values["env_kwargs"],
        wrappers=values["wrappers"],
        max_episode_steps=arguments.max_episode_steps,
        video=arguments.video,
    )
    if arguments.json:
        lists = {"returns": result.returns.tolist(), "lengths": result.lengths.tolist()}
        costs = {"costs": result.costs, "cost_limits": result.cost_limits, "within_limits": result.within_limits}
        print(json.dumps({"mean": result.mean, "std": result.std, **lists, **(costs if result.costs else {})}))
    else:
        print(f"Mean return {result.mean:.5g} ± {result.std:.3g} over {len(result.returns)} episodes")
        for key, limit in result.cost_limits.items():
            cost = result.costs[key]
            print(f"Mean {key} {cost:.4g}, {'within' if cost <= limit else 'OVER'} its limit of {limit:.4g}")

import argparse
import json
from typing import Any

import surefoot
from surefoot._cli.flags import GENERAL_SETTINGS, add_flags
from surefoot._cli.own_code import MODEL_CODE, settle_own_code

SUMMARY = "Play episodes with a saved policy and report their returns."
TAKES_OTHER_FLAGS = False


def add_arguments(parser: Any) -> None:
    parser.add_argument("folder", metavar="DIR", help="A run's folder.")
    parser.add_argument("--episodes", default="10", metavar="N", help="(default: 10)")
    parser.add_argument("--seed", default="0", metavar="N", help="(default: 0)")
    parser.add_argument("--stochastic", action="store_true", help="Sample actions instead of taking the mode.")
    parser.add_argument("--max-episode-steps", metavar="N", help="Cut episodes here. (default: the time limit)")
    parser.add_argument("--json", action="store_true", help="Print one object with mean, std, returns and lengths.")
    group = parser.add_argument_group("in place of what the run recorded")
    group.add_argument("--env", default=argparse.SUPPRESS, help="The environment to play in.")
    add_flags(group, {name: GENERAL_SETTINGS[name] for name in ("env_kwargs", "wrappers", *MODEL_CODE)})


def run(arguments: argparse.Namespace, _: list[str]) -> None:
    values = settle_own_code(arguments, ["env", "env_kwargs", "wrappers", *MODEL_CODE])
    policy = surefoot.load(arguments.folder, **{name: values[name] for name in MODEL_CODE if callable(values[name])})
    result = surefoot.evaluate(
        policy,
        values["env"],
        episodes=arguments.episodes,
        seed=arguments.seed,
        deterministic=not arguments.stochastic,
        env_kwargs=values["env_kwargs"],
        wrappers=values["wrappers"],
        max_episode_steps=arguments.max_episode_steps,
    )
    if arguments.json:
        lists = {"returns": result.returns.tolist(), "lengths": result.lengths.tolist()}
        print(json.dumps({"mean": result.mean, "std": result.std, **lists}))
    else:
        print(f"Mean return {result.mean:.5g} ± {result.std:.3g} over {len(result.returns)} episodes")

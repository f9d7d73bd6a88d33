import argparse
import itertools
import re
import shlex
from pathlib import Path
from typing import Any

import surefoot
from surefoot._cli.flags import add_flags, given_settings, read_other_flags, with_imports
from surefoot._settings.recipe import RECIPE_SETTINGS
from surefoot._settings.run import ModelSettings, RunSettings
from surefoot._settings.setting import settings_of

SUMMARY = "Train a policy and save it in a run folder."
TAKES_OTHER_FLAGS = True


def add_arguments(parser: Any) -> None:
    parser.add_argument(
        "algorithm",
        metavar="ALGORITHM",
        help="trpo, npg, ppo, ppo-penalty, ppo-lbfgs, a2c, cem, trpo-replay, ppo-replay, retrace-q, or module:recipe.",
    )
    parser.add_argument("env", metavar="ENV", help="A Gymnasium id, module:Id, module:Class, envpool/Id or gymnax/Id.")
    parser.add_argument("--out", metavar="DIR", help="The run's folder. (default: a fresh one under runs/)")
    parser.add_argument("--quiet", action="store_true", help="Show no progress.")
    add_flags(parser.add_argument_group("run settings"), settings_of(RunSettings))
    add_flags(parser.add_argument_group("model settings"), settings_of(ModelSettings))
    note = (
        "Each algorithm has some of these, and its own defaults. Most numbers may be a schedule like linear:0.02,0.001."
    )
    add_flags(parser.add_argument_group("recipe settings", note), RECIPE_SETTINGS)


def run(arguments: argparse.Namespace, other_flags: list[str]) -> None:
    settings = with_imports(given_settings(arguments) | read_other_flags(other_flags))
    out = arguments.out or _fresh_folder(arguments.algorithm, arguments.env)
    finished = surefoot.train(arguments.algorithm, arguments.env, out=out, progress=not arguments.quiet, **settings)
    last = finished.metrics[-1]
    print(f"Trained for {last['step']:,} steps in {last['seconds']:.0f} s. Saved in {out}")
    print(f"Evaluate it with: surefoot eval {shlex.quote(str(out))}")


def _fresh_folder(algorithm: str, env: str) -> Path:
    stem = re.sub(r"[^\w.-]+", "-", f"{algorithm}-{env}")
    return next(path for number in itertools.count(1) if not (path := Path("runs", f"{stem}-{number}")).exists())

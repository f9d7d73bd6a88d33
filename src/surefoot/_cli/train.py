import argparse
import itertools
import re
import shlex
from pathlib import Path
from typing import Any

import surefoot
from surefoot._cli.flags import add_training_flags, training_arguments

SUMMARY = "Train a policy and save it in a run folder."
TAKES_OTHER_FLAGS = True


def add_arguments(parser: Any) -> None:
    parser.add_argument("--out", metavar="DIR", help="The run's folder. (default: a fresh one under runs/)")
    parser.add_argument("--seeds", nargs="+", metavar="N", help="Train each of these seeds, into DIR/seed-N.")
    add_training_flags(parser)


def run(arguments: argparse.Namespace, other_flags: list[str]) -> None:
    values = training_arguments(arguments, other_flags)
    values["out"] = values.get("out") or _fresh_folder(folder_name(values))
    if "seeds" in values:
        report_seeds(surefoot.train_seeds(**values, progress=not arguments.quiet), values["out"])
    else:
        report_run(surefoot.train(**values, progress=not arguments.quiet))


def report_run(finished: "surefoot.Run") -> None:
    last = finished.metrics[-1]
    print(f"Trained for {last['step']:,} steps in {last['seconds']:.0f} s. Saved in {finished.folder}")
    print(f"Evaluate it with: surefoot eval {shlex.quote(str(finished.folder))}")


def report_seeds(finished: "list[surefoot.Run]", out: Any) -> None:
    print(f"Trained {len(finished)} seeds for {finished[0].metrics[-1]['step']:,} steps each. Saved in {out}")
    print(f"Sum them up with: surefoot compare {shlex.quote(str(out))}")


def folder_name(values: dict[str, Any]) -> str:
    return re.sub(r"[^\w.-]+", "-", f"{values['algorithm']}-{values['env']}")


def _fresh_folder(stem: str) -> Path:
    return next(path for number in itertools.count(1) if not (path := Path("runs", f"{stem}-{number}")).exists())

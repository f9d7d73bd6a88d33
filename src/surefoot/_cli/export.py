import argparse
from pathlib import Path
from typing import Any

import surefoot
from surefoot._cli.own_code import add_policy_flags, open_policy
from surefoot.errors import SettingError

SUMMARY = "Write a saved policy or controller as ONNX, as C, as Structured Text or as an FMU."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", default="policy.onnx", metavar="FILE", help="Ends in .onnx, .c, .st or .fmu. (default: policy.onnx)"
    )
    parser.add_argument(
        "--review", metavar="PAGE", help="The page of its review, or none. (default: a design's own, or else none)"
    )
    parser.add_argument(
        "--fixed-batch", action="store_true", help="ONNX for one observation, as embedded tools take it."
    )
    parser.add_argument(
        "--mask",
        action=argparse.BooleanOptionalAction,
        help="Whether the model takes an action mask. (default: if training met one)",
    )
    parser.add_argument("--only-base", action="store_true", help="Write the base that the run corrects, by itself.")
    parser.add_argument("folder", metavar="DIR", help="A run's or a design's folder.")
    add_policy_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from surefoot._tools.export import export_with_notes

    policy: Any = open_policy(arguments, arguments.folder)[0]
    if arguments.only_base:
        policy = policy.base if isinstance(policy, surefoot.Policy) else None
        if not isinstance(policy, surefoot.Controller):
            raise SettingError("--only-base needs a run that was trained on top of a PID or another Controller.")
    print(export_with_notes(policy, arguments.out, _review(arguments), arguments.mask, arguments.fixed_batch))


def _review(arguments: argparse.Namespace) -> Path | None:
    from surefoot._workflows.design_record import PAGE_FILE, holds_design

    if arguments.review is not None:
        return None if arguments.review == "none" else Path(arguments.review)
    has_own = holds_design(arguments.folder) and not arguments.only_base
    return Path(arguments.folder, PAGE_FILE) if has_own else None

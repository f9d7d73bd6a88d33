import argparse

import surefoot
from surefoot._cli.own_code import add_policy_flags, open_policy

SUMMARY = "Write a saved policy as one ONNX file, from raw observation to valid action."
TAKES_OTHER_FLAGS = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", default="policy.onnx", metavar="FILE", help="(default: policy.onnx)")
    parser.add_argument(
        "--mask",
        action=argparse.BooleanOptionalAction,
        help="Whether the model takes an action mask. (default: if training met one)",
    )
    add_policy_flags(parser)


def run(arguments: argparse.Namespace, _: list[str]) -> None:
    path = surefoot.export(open_policy(arguments)[0], arguments.out, mask=arguments.mask)
    print(f"Checked against the policy under ONNX Runtime, and saved in {path}")

import argparse

from surefoot._cli.own_code import add_policy_flags, open_policy

SUMMARY = "Write a saved policy as ONNX or as C, from raw observation to valid action."
TAKES_OTHER_FLAGS = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", default="policy.onnx", metavar="FILE", help="Ends in .onnx or .c. (default: policy.onnx)"
    )
    parser.add_argument(
        "--fixed-batch", action="store_true", help="ONNX for one observation, as embedded tools take it."
    )
    parser.add_argument(
        "--mask",
        action=argparse.BooleanOptionalAction,
        help="Whether the model takes an action mask. (default: if training met one)",
    )
    parser.add_argument("folder", metavar="DIR", help="A run's folder.")
    add_policy_flags(parser)


def run(arguments: argparse.Namespace, _: list[str]) -> None:
    from surefoot._tools.export import export_with_notes

    print(
        export_with_notes(
            open_policy(arguments, arguments.folder)[0], arguments.out, arguments.mask, arguments.fixed_batch
        )
    )

import argparse
import shlex

import surefoot
from surefoot._cli.controllers import is_code
from surefoot._cli.flags import add_flags, flag, given_settings
from surefoot._cli.own_code import as_argument, own_code_flags
from surefoot._cli.train import folder_name, fresh_folder
from surefoot._settings.named_code import with_imports
from surefoot._settings.run import CLONE_SETTINGS, GENERAL_SETTINGS, MODEL_CODE
from surefoot.errors._hints import import_object

SUMMARY = "Fit a policy to a controller or to data, as a start for training."
TAKES_OTHER_FLAGS = False
_OWN = {
    "steps": "Of the environment, over all rounds. (default: 20000)",
    "rounds": "The controller plays the first, and corrects the clone in the others. (default: 4)",
    "gradient_steps": "Over all rounds. (default: 12000)",
    "gamma": "The critic's discount. (default: 0.995)",
    "seed": "(default: 0)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="SOURCE", help="module:name, a run's folder, a .csv or .parquet file, or minari/ID."
    )
    parser.add_argument("env", metavar="ENV", nargs="?", help="As for train. Only a Minari dataset can do without.")
    parser.add_argument("--env", dest="named_env", metavar="ENV", help="The same.")
    parser.add_argument("--out", metavar="DIR", help="The run's folder. (default: a fresh one under runs/)")
    parser.add_argument("--quiet", action="store_true", help="Show no progress.")
    for name, text in _OWN.items():
        parser.add_argument(flag(name), default=argparse.SUPPRESS, metavar="N", help=text)
    add_flags(
        parser.add_argument_group("settings, with the defaults of trpo"),
        {name: GENERAL_SETTINGS[name] for name in CLONE_SETTINGS},
    )


def run(arguments: argparse.Namespace, _: list[str]) -> None:
    source, env = arguments.source, arguments.env or arguments.named_env
    settings = with_imports(given_settings(arguments)) | {
        name: getattr(arguments, name) for name in _OWN if name in arguments
    }
    out = arguments.out or fresh_folder(folder_name({"algorithm": "clone", "env": env or source}))
    made = surefoot.clone(
        import_object(source) if is_code(source) else source, env, out=out, progress=not arguments.quiet, **settings
    )
    if made.error is not None:
        print(f"On held-out episodes, its actions are off by {made.error:.3g} (root mean square).")
    if made.mismatch is not None:
        print(f"On held-out episodes, {made.mismatch:.1%} of its choices differ.")
    again = own_code_flags({name: made.settings[name] for name in ("wrappers", *MODEL_CODE)})
    kwargs = ["--env-kwargs", arguments.env_kwargs] if "env_kwargs" in arguments else []
    words = ["surefoot", "train", "trpo", env, "--init", as_argument(out), *kwargs, *again]
    print(f"Saved in {out}", *([f"Improve it with: {shlex.join(words)}"] if env else []), sep="\n")

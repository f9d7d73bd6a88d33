"""With no extra installed."""

from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.processes import run

PROGRAM = """
import sys
sys.modules.update(dict.fromkeys(set(sys.argv[1:]) - set(sys.modules)))

import surefoot
from surefoot._cli.main import main

for name in surefoot.__all__:
    getattr(surefoot, name)
main(["train", "cem", "CartPole-v1", "--steps", "1", "--population", "10", "--out", "run"])
main(["eval", "run"])
"""


def installed_with(name, extras=()):
    found = {canonicalize_name(name)}
    for needed in map(Requirement, metadata.requires(name) or ()):
        if needed.marker is None or any(needed.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            found |= installed_with(needed.name, needed.extras)
    return found


def test_every_public_name_imports_and_a_run_trains_and_plays(tmp_path):
    plain = installed_with("surefoot")
    owners = metadata.packages_distributions()
    absent = [module for module, names in owners.items() if plain.isdisjoint(map(canonicalize_name, names))]
    assert {"pandas", "matplotlib", "ray"} <= set(absent)
    assert "return" in run("-c", PROGRAM, *absent, cwd=tmp_path).lower()

from typing import NamedTuple

from surefoot._control.controllers.controller import Controller, guarded_law, spec_of
from surefoot._control.controllers.guarded import GuardedLaw
from surefoot._control.controllers.spec import ControllerSpec
from surefoot._files.digests import digest

DIGEST_LENGTH = 16


class Deployment(NamedTuple):
    """A controller as it goes to the machine. The review judges this, and an export holds it."""

    spec: ControllerSpec
    law: GuardedLaw
    digest: str
    """It covers all that decides a command, the guard included."""


def deployment_of(controller: Controller) -> Deployment:
    spec = spec_of(controller)
    law = guarded_law(controller)
    decisive = [law.identity(), float(spec.dt), spec.reading_names, spec.input_names]
    decisive += [each.ticks for each in spec.previews]
    return Deployment(spec, law, digest(decisive, DIGEST_LENGTH))

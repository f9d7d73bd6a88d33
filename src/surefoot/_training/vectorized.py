"""Seeds of a JAX environment, whose rollouts and learning steps are each one call under `vmap`."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import cast

from surefoot._core.batch import Batch
from surefoot._core.compiling import together
from surefoot._core.jax_settings import compile_cache
from surefoot._remote.stopping import signals_held, stop_if_asked
from surefoot._rollout.scan import ScanCollector, scan_rollout
from surefoot._runs import RunFolder
from surefoot._training.gradient import GradientLearner
from surefoot._training.lookahead import Lookahead
from surefoot._training.loop import open_run
from surefoot._training.plan import Plan
from surefoot._training.results import Run
from surefoot._update.learn import learn


def can_vectorize(plans: Sequence[Plan]) -> bool:
    first = plans[0]
    # A population is a batch already, and its episodes do not end together.
    suits = first.env.is_compiled and first.algorithm.population is None and first.run.ray is None
    records = (plan.replace(seed=0).record() for plan in plans)
    return suits and len(plans) > 1 and all(record == first.replace(seed=0).record() for record in records)


class _Seed:
    """A run whose error ends it alone, and becomes its result."""

    def __init__(self, plan: Plan, folder: RunFolder | None, everyone: contextlib.ExitStack) -> None:
        self._stack, self.error = everyone.enter_context(contextlib.ExitStack()), cast(Exception | None, None)
        with self.guarded():
            resuming = folder is not None and folder.holds_run
            self.session, collector = open_run(plan.replace(devices=1), folder, False, resuming, self._stack)
            self.learner, self.collector = cast(GradientLearner, self.session.learner), cast(ScanCollector, collector)
            self.ahead = Lookahead.of(self.learner, collector)

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = error
            self._stack.__exit__(type(error), error, error.__traceback__)


def run_vectorized(plans: Sequence[Plan], folders: Sequence[RunFolder | None]) -> list[Run | BaseException]:
    with compile_cache(plans[0].run.compile_cache), signals_held(), contextlib.ExitStack() as stack:
        seeds = [_Seed(plan, folder, stack) for plan, folder in zip(plans, folders, strict=True)]
        while running := [seed for seed in seeds if seed.error is None and not seed.session.finished]:
            if all(seed.ahead for seed in running):
                _take_up_together(running)
            else:
                _learn_together(_collect_together(running))
            stop_if_asked()
    return [seed.error or seed.session.result() for seed in seeds]


def _take_up_together(seeds: list[_Seed]) -> None:
    aheads = [cast(Lookahead, seed.ahead) for seed in seeds]
    Lookahead.fill(aheads)
    for seed, ahead in zip(seeds, aheads, strict=True):
        with seed.guarded():
            seed.session.announce(ahead.next_update())


def _collect_together(seeds: list[_Seed]) -> dict[_Seed, Batch]:
    steps, rollouts = seeds[0].learner.plan.run.rollout_steps, {}
    calls = [seed.collector.arguments(seed.learner.begin_rollout(seed.collector), steps) for seed in seeds]
    for seed, result in zip(seeds, together(scan_rollout, calls), strict=True):
        with seed.guarded():
            rollouts[seed] = seed.collector.accept(*result)
    return rollouts


def _learn_together(rollouts: dict[_Seed, Batch]) -> None:
    # Stacking replay buffers would copy them at every update, so those seeds learn in turn.
    stacked = [seed for seed in rollouts if seed.learner.state.replay is None]
    waited = {seed: seed.learner.lap() for seed in stacked}
    calls = [(seed.learner.algorithm, seed.learner.state, rollouts[seed]) for seed in stacked]
    results = dict(zip(stacked, together(learn, calls) if calls else [], strict=True))
    for seed, rollout in rollouts.items():
        with seed.guarded():
            learner = seed.learner
            seed.session.announce(
                learner.accept(rollout, waited[seed], *results[seed]) if stacked else learner.learn(rollout)
            )

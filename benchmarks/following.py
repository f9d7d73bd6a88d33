"""Scoring a design and its baseline on profiles that the design has not seen."""

import numpy as np

import surefoot
from surefoot._control.review.experiments import ClosedLoop
from surefoot._control.tasks.task import problem_of
from surefoot._design.deployment import law_on_task
from surefoot._design.playing import play_task

# Every controller is scored on these episodes.
EPISODES_SEED = 4242
EPISODES = 300


def errors_of(controller, task, output):
    """Give the sizes of the true errors, as [episode, tick]. What `evaluate` records would have the sensor's noise."""
    problem = problem_of(task)
    loop = ClosedLoop(problem, law_on_task(controller, problem.spec), EPISODES_SEED)
    return np.abs(play_task(loop, EPISODES).trace.error(output))


def beside_a_baseline(task, seed, baseline, trials, score):
    """Design with the defaults, and score every structure on each trial, as a share of the baseline's score."""
    design = surefoot.design(task, seed=seed, progress=False)
    usual = {name: score(baseline, trial) for name, trial in trials.items()}
    structures = {}
    for structure, controller in design.controllers.items():
        shares = {name: round(float(score(controller, trial) / usual[name]), 4) for name, trial in trials.items()}
        structures[structure] = shares | {"passed": design.reviews[structure].passed, "cost": design.costs[structure]}
    return {"chosen": design.structure, "baseline": usual, "structures": structures}

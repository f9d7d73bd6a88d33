"""Scoring a design and its baseline on profiles that the design has not seen."""

import numpy as np

import surefoot

# Every controller is scored on these episodes.
EPISODES_SEED = 4242
EPISODES = 300


def errors_of(controller, task, output):
    """Give the sizes of the errors that were read, as [episode, tick]."""
    played = surefoot.evaluate(controller, task, episodes=EPISODES, seed=EPISODES_SEED, record=True)
    return np.abs([episode.obs[f"{output}_setpoint"] - episode.obs[output] for episode in played.episodes])


def beside_a_baseline(task, seed, baseline, trials, score):
    """Design with the defaults, and score every structure on each trial, as a share of the baseline's score."""
    design = surefoot.design(task, seed=seed, progress=False)
    usual = {name: score(baseline, trial) for name, trial in trials.items()}
    structures = {}
    for structure, controller in design.controllers.items():
        shares = {name: round(float(score(controller, trial) / usual[name]), 4) for name, trial in trials.items()}
        structures[structure] = shares | {"passed": design.reviews[structure].passed, "cost": design.costs[structure]}
    return {"chosen": design.structure, "baseline": usual, "structures": structures}

"""A small MDP with every trajectory of its behaviour policy listed, and its exact values."""

import numpy as np

from surefoot.returns import Steps

GAMMA = 0.9
HORIZON = 4
TERMINAL = 2
_rng = np.random.default_rng(0)
P = _rng.dirichlet([2, 2, 1], (2, 2))  # [state, action, next state]; the third ends the episode
R = _rng.normal(size=(2, 2))
PI = np.array([[0.9, 0.1], [0.3, 0.7]])
MU = np.array([[0.5, 0.5], [0.8, 0.2]])
ANY_V = _rng.normal(size=2)
ANY_Q = _rng.normal(size=(2, 2))


def backup(values):
    """R + γ·E[values of the next state], as [state, action]."""
    return R + GAMMA * P[..., :2] @ values


def v_of(policy):
    return np.linalg.solve(np.eye(2) - GAMMA * np.einsum("sa,sat->st", policy, P[..., :2]), (policy * R).sum(1))


def q_of(policy):
    return backup(v_of(policy))


def _paths(state, left):
    for action, after in np.ndindex(2, 3):
        chance = MU[state, action] * P[state, action, after]
        step = (state, action, after)
        rest = [(1.0, [])] if after == TERMINAL or left == 1 else _paths(after, left - 1)
        yield from ((chance * more, [step, *path]) for more, path in rest)


class Trajectories:
    """One column for each trajectory from each state. Padding holds NaN, which must reach no result."""

    def __init__(self):
        chances, paths = zip(*(path for state in range(2) for path in _paths(state, HORIZON)), strict=True)
        self.chance = np.array(chances)
        self.valid = np.arange(HORIZON)[:, None] < np.array([len(path) for path in paths])
        padded = np.array([path + [(0, 0, 0)] * (HORIZON - len(path)) for path in paths])
        self.state, self.action, self.after = padded.T
        self.log_ratio = self.taken(np.log(PI / MU))
        self.steps = Steps(self.taken(R), self.after == TERMINAL, gamma=GAMMA, valid=self.valid)

    def taken(self, table):
        return np.where(self.valid, table[self.state, self.action], np.nan)

    def here(self, values):
        return np.where(self.valid, values[self.state], np.nan)

    def next(self, values):
        return np.where(self.valid, np.append(values, 1e6)[self.after], np.nan)

    def mean_by_state(self, estimates):
        return np.bincount(self.state[0], self.chance * np.asarray(estimates)[0])

    def mean_by_action(self, estimates):
        totals = np.bincount(2 * self.state[0] + self.action[0], self.chance * np.asarray(estimates)[0])
        return totals.reshape(2, 2) / MU

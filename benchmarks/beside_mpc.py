"""do-mpc's nonlinear MPC on the benchmark's tasks, with the nominal model and the same readings.

    python benchmarks/beside_mpc.py [--plants tank motor] [--trials 4]

An extended Kalman filter estimates the states, and a drift of each measured one, which takes out offsets. The state is
carried through the nominal dead time. The cost is the task's own, with its corners rounded.
"""

import argparse
import collections
import math
import time
import unittest.mock
import warnings

import numpy as np
import peers
import plants

import surefoot
from surefoot._control.tasks.task import problem_of

NAMES = ("tank", "motor", "reactor", "heater")
EPISODES = 50
HORIZON = 25
SUBSTEPS = 4
ROUNDING = 0.01
# Each is tried on other episodes, and the best is kept: the drift's noise in spans a tick, and the margin to a limit.
DRIFTS = (3e-4, 3e-3, 3e-2)
MARGINS = (0.0, 0.03)


def discrete_model(task):
    """The state after a share of a tick, in CasADi."""
    import casadi

    plant = task.plant
    equations = problem_of(task).process.dynamics
    state = casadi.SX.sym("x", len(equations.states))
    command = casadi.SX.sym("u", len(plant.inputs))
    drift = casadi.SX.sym("d", len(plant.outputs))
    share = casadi.SX.sym("share")
    drifts = dict(zip(plant.outputs, casadi.vertsplit(drift), strict=True))

    def slope(state):
        named = dict(zip(equations.states, casadi.vertsplit(state), strict=True))
        named |= {name: casadi.fmax(named[name], 1e-4) for name in equations.floored}
        inputs = dict(zip(plant.inputs, casadi.vertsplit(command), strict=True))
        with unittest.mock.patch.object(plants, "jnp", casadi):
            rates = equations.derivatives(named, inputs, plant._nominal)
        return casadi.vertcat(*(rates[name] + drifts.get(name, 0) / plant.dt for name in equations.states))

    after = state
    step = share * plant.dt / SUBSTEPS
    for _ in range(SUBSTEPS):
        first = slope(after)
        second = slope(after + step / 2 * first)
        third = slope(after + step / 2 * second)
        after = after + step / 6 * (first + 2 * second + 2 * third + slope(after + step * third))
    slopes = casadi.jacobian(after, casadi.vertcat(state, drift))
    given = [state, command, drift, share]
    return casadi.Function("after", given, [after]), casadi.Function("slopes", given, [slopes])


def optimiser(task, advance, margin):
    """Its state holds the drifts, the set points and the last command too."""
    import casadi
    import do_mpc

    plant = task.plant
    names = problem_of(task).process.dynamics.states
    scales = problem_of(task).process.cost
    model = do_mpc.model.Model("discrete")
    (low, high) = np.array(list(plant.inputs.values())).T
    sizes = {"state": len(names), "drift": len(plant.outputs), "wanted": len(scales.tracked.names), "last": len(low)}
    x = {name: model.set_variable("_x", name, (size, 1)) for name, size in sizes.items()}
    command = model.set_variable("_u", "command", (len(low), 1))
    for name, value in (x | {"state": advance(x["state"], command, x["drift"], 1), "last": command}).items():
        model.set_rhs(name, value)
    model.setup()
    x = model.x
    command = model.u["command"]

    def size(value):
        return casadi.sum1(casadi.sqrt(value**2 + ROUNDING**2))

    errors = sum(
        size((x["state"][names.index(name)] - x["wanted"][i]) / span)
        for i, (name, span) in enumerate(zip(scales.tracked.names, scales.tracked.spans.tolist(), strict=True))
    )
    mpc = do_mpc.controller.MPC(model)
    mpc.settings.n_horizon = HORIZON
    mpc.settings.t_step = plant.dt
    mpc.settings.store_lagr_multiplier = False
    mpc.settings.supress_ipopt_output()
    mpc.settings.nlpsol_opts |= {"ipopt.tol": 1e-4, "ipopt.max_iter": 60, "show_eval_warnings": False}
    mpc.set_objective(
        mterm=5 * errors, lterm=errors + float(scales.move_cost) * size((command - x["last"]) / (high - low))
    )
    mpc.set_rterm(command=0)
    mpc.bounds["lower", "_u", "command"] = low
    mpc.bounds["upper", "_u", "command"] = high
    for name, *ends, span in zip(scales.limited, scales.low, scales.high, scales.limit_spans, strict=True):
        for sign, end in ((sign, end) for sign, end in zip((-1, 1), ends, strict=True) if math.isfinite(end)):
            excess = sign * (x["state"][names.index(name)] - end) / span
            mpc.set_nl_cons(f"{name}{sign}", excess, ub=-margin, soft_constraint=True, penalty_term_cons=100)
    mpc.setup()
    return mpc


class Predictive:
    def __init__(self, task, drift, margin):
        plant = task.plant
        self._task = task
        names = problem_of(task).process.dynamics.states
        self._advance, self._slopes = discrete_model(task)
        self._mpc = optimiser(task, self._advance, margin)
        self.seconds = []
        self._whole, self._part = divmod(plant._dead_time.ranges[0].middle, 1)
        self._count = len(names)
        spans = np.array([each.span for each in task._problem.spec.outputs])
        self._seen = np.eye(len(names) + len(spans))[[names.index(name) for name in plant.outputs]]
        self._process = np.diag(np.append(np.zeros(len(names)), drift * spans) ** 2)
        self._start = np.append([each.middle for each in plant._starts.values()], 0 * spans)
        self._doubt = np.diag(np.append([each.span / 3 for each in plant._starts.values()], 0.01 * spans) ** 2)

    def reset(self):
        self._estimate = self._start
        self._covariance = self._doubt
        self._is_first = True
        count = int(self._whole) + 1
        self._line = collections.deque([self._task.plant._rest] * count, count + 1)

    def __call__(self, obs):
        began = time.perf_counter()
        plant = self._task.plant
        seen = self._seen
        gain = self._covariance @ seen.T @ np.linalg.inv(seen @ self._covariance @ seen.T + np.diag(plant._noise**2))
        self._estimate = self._estimate + gain @ ([obs[name] for name in plant.outputs] - seen @ self._estimate)
        self._covariance = self._covariance - gain @ seen @ self._covariance
        state, drift = np.split(self._estimate, [self._count])
        for index, pending in enumerate(list(self._line)[-int(self._whole) - 1 :]):
            state = self._advance(state, pending, drift, 1 if index else self._part)
        wanted = [obs[f"{name}_setpoint"] for name in self._task._problem.spec.tracked]
        whole = np.concatenate([np.ravel(state), drift, wanted, self._line[-1]])
        if self._is_first:
            self._mpc.x0 = whole
            self._mpc.u0 = self._line[-1]
            self._is_first = False
            self._mpc.set_initial_guess()
            self._mpc.reset_history()
        self._line.append(self._mpc.make_step(whole).ravel())
        self._predict(self._line[0], self._part)
        self._predict(self._line[1], 1 - self._part)
        self._covariance = self._covariance + self._process
        self.seconds.append(time.perf_counter() - began)
        return self._line[-1]

    def _predict(self, command, share):
        state, drift = np.split(self._estimate, [self._count])
        slopes = np.eye(len(self._estimate))
        slopes[: self._count] = self._slopes(state, command, drift, share)
        self._estimate = np.append(self._advance(state, command, drift, share), drift)
        self._covariance = slopes @ self._covariance @ slopes.T


def measure(name, trials):
    task = plants.TASKS[name]()

    def trial(drift, margin):
        return surefoot.evaluate(Predictive(task, drift, margin), task, episodes=trials, seed=1).mean

    drift = max(DRIFTS, key=lambda drift: trial(drift, MARGINS[-1]))
    margin = max(MARGINS, key=lambda margin: trial(drift, margin))
    controller = Predictive(task, drift, margin)
    result = surefoot.evaluate(controller, task, episodes=EPISODES, seed=plants.EVALUATION_SEED, info_keys=["broken"])
    line = {
        "plant": name,
        "costs": (-result.returns).round(2).tolist(),
        "broken": int((result.info["broken"] > 0).sum()),
    }
    plants.record("beside_mpc", line | {"drift": drift, "margin": margin, "tick": np.median(controller.seconds)})


if __name__ == "__main__":
    peers.run_under("do-mpc")
    warnings.filterwarnings("ignore", module="do_mpc")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", nargs="+", default=NAMES)
    parser.add_argument("--trials", type=int, default=4, help="Episodes for each setting that is tried.")
    arguments = parser.parse_args()
    for name in arguments.plants:
        measure(name, arguments.trials)

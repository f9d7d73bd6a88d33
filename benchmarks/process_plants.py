"""`identify` on random process plants, whose true gain is known.

    python benchmarks/process_plants.py [--seeds 4000 4200]

Each seed draws a plant of one to three lags and a dead time, of which one in six also integrates. It is logged in one
noisy step or under a PI controller, with drift and dropouts. Every fourth seed also gives a clean step, and a quiet
loop that only answers loads, from which no model with the wrong sign may come.
"""

import argparse
import collections
import time
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.signal
from plants import record

import surefoot


class Truth(NamedTuple):
    """All times are in rows."""

    gain: float
    lags: list[float]
    dead_time: float
    is_integrating: bool

    @property
    def duration(self):
        return sum(self.lags) + self.dead_time

    @property
    def size(self):
        """The output moves by about this for one unit of the input."""
        return abs(self.gain) * (2 * self.duration if self.is_integrating else 1)

    def filter(self):
        """Give the numerator and the denominator of the plant, which is sampled exactly but for its dead time."""
        denominator = np.poly([-1 / lag for lag in self.lags] + [0] * self.is_integrating)
        [b], a, _ = scipy.signal.cont2discrete(([1 / np.prod(self.lags)], denominator), 1)
        whole, share = divmod(self.dead_time, 1)
        return self.gain * np.convolve(b, [0] * int(whole) + [1 - share, share]), a


def draw_plant(rng):
    lag = np.exp(rng.uniform(np.log(4), np.log(80)))
    lags = [lag, lag * rng.uniform(0.1, 1), lag * rng.uniform(0.05, 0.3)][: rng.integers(1, 4)]
    gain = rng.choice([-1, 1]) * np.exp(rng.uniform(-2, 2))
    is_integrating = bool(rng.random() < 1 / 6)
    return Truth(gain / lag if is_integrating else gain, lags, lag * rng.uniform(0, 1), is_integrating)


def disturbance(rng, rows, size):
    """Give white noise of 0.5% to 5% of `size`, noise through a lag, and a ramp and a random walk of up to 15%."""
    white = rng.uniform(0.005, 0.05) * rng.normal(size=rows)
    kept = rng.uniform(0.5, 0.95)
    coloured = rng.uniform(0, 0.02) * scipy.signal.lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.normal(size=rows))
    walk = rng.uniform(0, 0.15) * rng.normal(size=rows).cumsum() / np.sqrt(rows)
    return size * (white + coloured + walk + np.linspace(0, rng.uniform(-0.15, 0.15), rows))


def with_dropouts(rng, readings):
    """Lose 2% of the readings, and let a stretch of up to 4% of them be lost, frozen or a fault code."""
    readings = readings.copy()
    first = rng.integers(len(readings) // 10, len(readings))
    readings[first : first + rng.integers(1, len(readings) // 25)] = rng.choice([np.nan, readings[first], -9999])
    readings[rng.random(len(readings)) < 0.02] = np.nan
    return readings


def step_log(rng, truth, is_clean=False):
    rest = round(truth.duration * rng.uniform(0.2, 1.5)) + 2
    rows = max(rest + round(truth.duration * rng.uniform(4, 8)), 150)
    step = rng.choice([-10, 10]) * (np.arange(rows) >= rest)
    readings = 100 + scipy.signal.lfilter(*truth.filter(), step)
    if not is_clean:
        readings = with_dropouts(rng, readings + disturbance(rng, rows, 10 * truth.size))
    return pd.DataFrame({"OP": 50.0 + step, "PV": readings})


def loop_log(rng, truth, is_quiet=False):
    """The controller follows Skogestad's rule, and its set point steps three to six times. A load wanders."""
    lags = [np.inf] * truth.is_integrating + sorted(truth.lags, reverse=True)
    delay = truth.dead_time + sum(lags[1:]) + 0.5
    closed = delay + max(delay, truth.duration / 3) * rng.uniform(1, 2)
    kp = 1 / (truth.gain * closed) * (1 if truth.is_integrating else lags[0])
    reset = min(lags[0], 4 * closed)
    size = 10 * min(truth.size, 2 / abs(kp))
    levels = np.append(0, rng.choice([-1, 1]) * (np.arange(rng.integers(3, 7)) % 2 - 0.7))
    setpoints = size * levels.repeat(max(round(closed * rng.uniform(2, 4)), 40)) * (not is_quiet)
    rows = len(setpoints)
    noise = disturbance(rng, rows, size)
    load = rng.uniform(0, 0.15) * size / truth.size * rng.normal(size=rows).cumsum() / np.sqrt(rows)

    b, a = truth.filter()
    law = kp * np.array([1 + 1 / reset, -1])
    loop = np.polynomial.polynomial.polyadd(np.convolve(a, [1, -1]), np.convolve(b, law))
    unforced = noise + scipy.signal.lfilter(b, a, load)
    commands = scipy.signal.lfilter(np.convolve(law, a), loop, setpoints - unforced)
    readings = 100 + unforced + scipy.signal.lfilter(b, a, commands)
    return pd.DataFrame({"OP": 50 + commands, "PV": with_dropouts(rng, readings)})


def outcome(log, truth):
    """Say whether the log is refused, or else whether the gain's interval holds the truth."""
    try:
        model = surefoot.identify(log, inputs={"OP": (-100, 200)}, outputs=["PV"], dt=1)
    except surefoot.SurefootError:
        return "refused", None
    rows = round(5 * truth.duration)
    low, high = (model.simulate({"OP": np.full(rows, command)})["PV"][-1] for command in (48.0, 52.0))
    found = model.process.get(("PV", "OP"))
    if (high - low) * truth.gain <= 0 or (found and found.gain * truth.gain <= 0):
        return "wrong sign", None
    if found is None or found.is_integrating != truth.is_integrating:
        return "other form", None
    reach = (found.gain.high - found.gain.low) / 2 / abs(truth.gain)
    return "held" if found.gain.low <= truth.gain <= found.gain.high else "missed", reach


def logs_of(seed):
    rng = np.random.default_rng(seed)
    truth = draw_plant(rng)
    logs = {"step": step_log(rng, truth)} if seed % 2 else {"loop": loop_log(rng, truth)}
    if seed % 4 == 0:
        logs |= {"clean step": step_log(rng, truth, is_clean=True), "quiet loop": loop_log(rng, truth, is_quiet=True)}
    return truth, logs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs=2, type=int, default=[4000, 4200], help="The first, and one past the last.")
    seeds = parser.parse_args().seeds
    results = collections.defaultdict(list)
    for seed in range(*seeds):
        truth, logs = logs_of(seed)
        for kind, log in logs.items():
            began = time.process_time()
            results[kind].append((*outcome(log, truth), time.process_time() - began))
    for kind, found in results.items():
        verdicts, reaches, seconds = zip(*found, strict=True)
        line = {"log": kind, "seeds": seeds, **collections.Counter(verdicts), "median_seconds": np.median(seconds)}
        reaches = [reach for reach in reaches if reach is not None]
        record("process_plants", line | {"median_reach": np.median(reaches) if reaches else None})

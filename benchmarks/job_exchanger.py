"""A steam-heated exchanger whose sensor resolves 0.1 K and whose valve has a dead band of 2%. Times are in seconds."""

import surefoot

# Every controller is scored by a review with this seed, which no design has seen.
REVIEW_SEED = 4242
# These are SIMC's gains for a gain of 0.84 K/%, a lag of 52 s and a dead time of 15 s. A kelvin at the inlet is 1.19%.
BASELINE = surefoot.PID(
    ["T", "inlet"], ["valve", "valve"], kp=[2.1, 1.19], ki=[2.1 / 52, 0], bias=[48, 0], setpoint=[None, 20]
)


def exchanger(x, u, p):
    heat = p["UA"] * (x["wall"] - x["water"])  # kW
    return {
        "stem": (u["valve"] - x["stem"]) / 3,
        "wall": (7.0 * x["stem"] - heat) / 150,
        "water": (4.18 * p["flow"] * (p["inlet"] - x["water"]) + heat) / 250,
        "T": (x["water"] - x["T"]) / 5,
    }


def task(**keywords):
    plant = surefoot.Plant(
        exchanger,
        dt=1.0,
        states={"stem": 48, "wall": 82, "water": 60, "T": 60},
        inputs={"valve": (0, 100)},
        parameters={"UA": (13, 17)},
        disturbances={"inlet": (15, 25), "flow": (1.7, 2.3)},
        outputs=["T", "inlet"],
        noise={"T": 0.05, "inlet": 0.05},
        delay=(3, 5),
        resolution={"T": 0.1},
        deadband={"valve": 2},
    )
    limits = {"T": (None, 70)}
    return surefoot.Task(plant, setpoints={"T": 60}, limits=limits, duration=600, safe_command={"valve": 0}, **keywords)


def scores(controller, seed=REVIEW_SEED):
    """Give the integrated error and the valve's movement in the mean episode."""
    [cell] = surefoot.assess({"it": controller}, task(), seed=seed).cells
    return {"iae": cell.review.figures["iae/T"], "movement": cell.review.figures["movement/valve"]}


def measure(seed):
    """The task allows twice the movement that the baseline has, on other episodes than those that are scored."""
    most_movement = 2 * scores(BASELINE, seed)["movement"]
    design = surefoot.design(task(criteria={"movement": most_movement}), seed=seed)
    if not design.passed:
        return {"passed": False}
    baseline = scores(BASELINE)
    shares = {key: value / baseline[key] for key, value in scores(design.controller).items()}
    return {"structure": design.structure, "passed": True, **shares}

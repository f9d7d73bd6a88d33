"""A plant as a sampled linear system about each of several points."""

import dataclasses
import functools
from typing import Any

import numpy as np
import scipy

from surefoot._control.plants.slopes import Slopes
from surefoot._control.systems.realization import Realization
from surefoot._control.systems.sampling import in_series, pade, passing, shift, side_by_side, tustin


@dataclasses.dataclass(frozen=True)
class LinearPlants:
    """In a tick the state changes by a·x + e·d and by the delayed commands' part. The outputs are c·x + f·d.

    All is in deviations from the point, in the plant's units and in double precision. d are the disturbances. The dead
    time has no states: the commands' part is the sum over three taps of b[tap] times the command ages[tap] ticks ago.

    Attributes:
        a: [point, state, state].
        b: [point, tap, state, input].
        ages: [point, tap, input], in whole ticks.
        c: [point, output, state].
        e: [point, state, disturbance].
        f: [point, output, disturbance].
    """

    a: np.ndarray
    b: np.ndarray
    ages: np.ndarray
    c: np.ndarray
    e: np.ndarray
    f: np.ndarray

    @classmethod
    def of(cls, slopes: Slopes, delay: np.ndarray) -> "LinearPlants":
        """`delay` is [point, input], in ticks. A slope that has no finite value counts as 0."""
        whole = np.floor(delay)
        ages = np.stack([whole + 1, whole, np.maximum(np.ceil(delay) - 1, 0)], 1).astype(int)
        b = np.stack([slopes.b_older, slopes.b_newer, slopes.b_coming], 1)
        a, b, c, e, f = (np.where(np.isfinite(x), x, 0) for x in (slopes.a, b, slopes.c, slopes.e, slopes.f))
        return cls(a, b, ages, c, e, f)

    @property
    def poles(self) -> np.ndarray:
        """These are [point, state], in the z-plane. A state that no command moves, such as a clock, has one too."""
        return 1 + np.diagonal(self._triangular[0], axis1=1, axis2=2)

    def response(self, radians_a_tick: Any) -> np.ndarray:
        """Give the outputs' response to the commands, as [point, frequency, output, input].

        The frequencies are [frequency] or [point, frequency]. A complex one, ω, stands for z = exp(iω).
        """
        triangle, b, c = self._triangular
        count, taps, size, inputs = b.shape
        exponents = 1j * np.broadcast_to(radians_a_tick, (count, np.shape(radians_a_tick)[-1]))
        shifts = np.expm1(exponents)[..., None]
        delays = np.exp(-exponents[:, None, :, None] * self.ages[:, :, None])
        states = np.zeros((count, size, exponents.shape[1], inputs), complex)
        flat = states.reshape(count, size, exponents.shape[1] * inputs)
        with np.errstate(all="ignore"):
            for row in reversed(range(size)):
                driven = sum(b[:, tap, row, None] * delays[:, tap] for tap in range(taps))
                coupled = (triangle[:, row, None, row + 1 :] @ flat[:, row + 1 :]).reshape(states[:, row].shape)
                states[:, row] = (driven + coupled) / (shifts - triangle[:, row, row, None, None])
            outputs = (c @ flat).reshape(count, c.shape[1], *states.shape[2:])
        return outputs.transpose(0, 2, 1, 3)

    def system(self, point: int, delay_order: int | None = None) -> Realization:
        """Give one point's plant with states for its dead times. Its inputs are the commands and the disturbances.

        A dead time of more whole ticks than `delay_order` is approximated with so many states.
        """
        lines = []
        taps = []
        for b, ages in zip(self.b[point].transpose(2, 0, 1), self.ages[point].T, strict=True):
            is_used = b.any(1) if b.any() else ages == ages[1]
            youngest = ages[is_used].min()
            is_exact = delay_order is None or youngest <= delay_order
            # The line's outputs are the command at its youngest age that is used, and at each older one.
            extra = shift(ages[is_used].max() - youngest)
            tapped = extra._replace(c=np.eye(len(extra.a) + 1, len(extra.a), -1), d=np.eye(len(extra.a) + 1, 1))
            lines.append(in_series(shift(youngest) if is_exact else tustin(pade(youngest, delay_order or 0)), tapped))
            taps.append(b.T @ (ages[:, None] == youngest + np.arange(len(tapped.c))))
        b = np.hstack([*taps, self.e[point]])
        d = np.pad(self.f[point], ((0, 0), (b.shape[1] - self.e.shape[2], 0)))
        plant = Realization(self.a[point], b, self.c[point], d)
        return in_series(side_by_side([*lines, passing(self.e.shape[2])]), plant)

    @functools.cached_property
    def _triangular(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """These are a, b and c in the basis of a's Schur form, in which a frequency costs only a back substitution."""
        triangle = np.zeros(self.a.shape, complex)
        b = np.zeros(self.b.shape, complex)
        c = np.zeros(self.c.shape, complex)
        for point, a in enumerate(self.a):
            balanced, (scales, _) = scipy.linalg.matrix_balance(a, permute=False, separate=True)
            triangle[point], basis = scipy.linalg.schur(balanced, "complex")
            b[point] = basis.conj().T @ (self.b[point] / scales[:, None])
            c[point] = (self.c[point] * scales) @ basis
        return triangle, b, c

"""The arrays that a case declares, and the layouts in which they reach a device."""

from typing import NamedTuple

import numpy as np

import tegula as tg

from .arrays import FLOATS, SIGNED, Array, require

LAYOUTS = ["dense", "transposed", "reversed", "stepped", "offset", "padded", "broadcast"]


def _with_outlier(rng, noise):
    values = noise * 10 ** rng.uniform(-9, 0) + rng.choice([0, 1e4])
    values[..., rng.choice([0, 0, -1])] = noise.flat[0] * 10 ** rng.uniform(0, 6)
    return values


# Spreads in which digits are easily lost, each made of standard normal noise.
EXTREMES = {
    "far": lambda rng, noise: rng.choice([-1, 1]) * 10 ** rng.uniform(2, 9) * (1 + noise * 10 ** rng.uniform(-8, -2)),
    "equal": lambda rng, noise: np.full_like(noise, noise.flat[0] * 10 ** rng.uniform(-30, 30)),
    "tiny": lambda rng, noise: (noise + rng.choice([0, 6])) * 10 ** rng.uniform(-33, -3),
    "huge": lambda rng, noise: (noise + rng.choice([0, 6])) * 10 ** rng.uniform(3, 29),
    "tail": lambda rng, noise: noise * rng.choice([0.1, 1, 10]) + rng.choice([-1, 1]) * 2 ** rng.uniform(1, 6),
    "near_one": lambda rng, noise: rng.choice([-1, 1]) + rng.choice([-1, 1]) * abs(noise) * 10 ** rng.uniform(-7, -1),
    "outlier": _with_outlier,
}


class Data(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    seed: int
    spread: str | range = "small"  # "wide" adds the ends of a range, NaN and infinities. "real" is off any grid.
    layout: str = "dense"

    def array(self):
        require(self.layout != "broadcast" or all(self.shape))
        values = self._draw(np.random.default_rng(self.seed))
        if self.layout == "broadcast" and self.shape:
            values = np.broadcast_to(values[:1], self.shape)
        return Array(values, self.dtype)

    def _draw(self, rng):
        if isinstance(self.spread, range):
            return rng.integers(self.spread.start, self.spread.stop, self.shape)
        if self.spread in EXTREMES:
            return EXTREMES[self.spread](rng, rng.standard_normal(self.shape))
        if self.spread == "real":
            return np.float32(rng.uniform(-2, 2, self.shape))
        if self.dtype == "bool":
            return rng.integers(0, 2, self.shape)
        if self.dtype in FLOATS:
            values = rng.integers(-8, 9, self.shape) / 2
            rare = rng.choice([np.nan, np.inf, -np.inf, -0.0], self.shape)
        else:
            limits = np.iinfo(self.dtype)
            values = rng.integers(-9 if self.dtype in SIGNED else 0, 10, self.shape, self.dtype)
            anything = rng.integers(limits.min, limits.max, self.shape, self.dtype, endpoint=True)
            ends = rng.choice(np.array([limits.min, limits.max], self.dtype), self.shape)
            rare = np.where(rng.random(self.shape) < 0.3, ends, anything)
        share = 0 if self.spread == "small" else 0.04 if self.dtype in FLOATS else 0.5
        return np.where(rng.random(self.shape) < share, rare, values)

    def tensor(self, device):
        def upload(values):
            return tg.asarray(values, self.dtype, device)

        values = self.array().values
        match self.layout if self.shape else "dense":
            case "dense":
                return upload(values)
            case "transposed":
                return tg.permute_dims(upload(values.T), list(reversed(range(values.ndim))))
            case "reversed":
                return tg.flip(upload(np.flip(values)))
            case "broadcast":
                return tg.broadcast_to(upload(values[:1]), self.shape)
            case "stepped":
                return upload(np.stack([np.ones_like(values), values], -1))[..., 1]
        length = self.shape[-1]
        before, after = (1, 2) if self.layout == "offset" else (0, 16 - length % 16)
        widths = [(0, 0)] * (values.ndim - 1) + [(before, after)]
        return upload(np.pad(values, widths, constant_values=1))[..., before : before + length]

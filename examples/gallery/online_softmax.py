"""The running softmax that the attention kernels share."""

import math
from typing import NamedTuple

import tegula as tg
import tegula.lang as tl


class OnlineSoftmax(NamedTuple):
    """`softmax(scores) @ values` for some queries, over the keys seen so far. A loop carries it as it does a tuple."""

    largest: tl.Tile  # Of each query's scores.
    total: tl.Tile  # Of its weights, which are relative to that score.
    weighted: tl.Tile  # The sum of its weights times the values.

    @staticmethod
    def start(queries: int, dim: int) -> "OnlineSoftmax":
        largest = tl.full((queries, 1), -math.inf, tg.float32)
        return OnlineSoftmax(largest, tl.zeros((queries, 1), tg.float32), tl.zeros((queries, dim), tg.float32))

    def attend(self, scores: tl.Tile, values: tl.Tile, scale: float) -> "OnlineSoftmax":
        """Takes in more keys. The first call must give each query a key that is not masked."""
        scale *= math.log2(math.e)
        largest = tl.maximum(self.largest, tl.max(scores, axis=1, keepdims=True))
        weights = tl.fast_exp2((scores - largest) * scale)
        shrink = tl.fast_exp2((self.largest - largest) * scale)
        total = self.total * shrink + tl.sum(weights, axis=1, keepdims=True)
        return OnlineSoftmax(largest, total, tl.dot(weights.astype(values.dtype), values, self.weighted * shrink))

    def result(self) -> tl.Tile:
        """A query that has seen no key gets zeros."""
        return self.weighted / tl.where(self.total == 0, 1, self.total)

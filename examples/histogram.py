"""A histogram and a compaction with atomics, on any device. Needs no download.

python examples/histogram.py [DEVICE]
"""

import math
import sys

import numpy as np

import tegula as tg
import tegula.lang as tl

BLOCK = 256


@tl.kernel
def histogram(samples: tl.View, low: tl.Tile, width: tl.Tile, counts: tl.View) -> None:
    values = tl.load(samples, tl.block_id(0) * BLOCK, BLOCK, fill=math.inf)
    # Bins that lie outside `counts` are skipped, and those that repeat all count.
    tl.atomic_add(counts[tl.floor((values - low) / width).astype(tg.int32)], 1, mask=~tl.isnan(values))


@tl.kernel
def keep_above(samples: tl.View, limit: tl.Tile, kept: tl.View, count: tl.View) -> None:
    values = tl.load(samples, tl.block_id(0) * BLOCK, BLOCK, fill=-math.inf)
    wanted = values > limit
    if found := tl.sum(wanted):
        # One ticket reserves room for all that this block has found.
        start = tl.atomic_add(count[0], found, return_prev=True)
        tl.store(kept, start + tl.cumsum(wanted) - 1, values, mask=wanted)


def main() -> int:
    device = tg.device(sys.argv[1] if len(sys.argv) > 1 else "auto")
    values = np.random.default_rng(0).standard_normal(100_000, np.float32)
    samples, blocks = tg.asarray(values, device=device), math.ceil(len(values) / BLOCK)

    (counts,) = tg.launch(histogram, blocks, samples, -4.0, 0.5, tg.out(16, tg.int32, fill=0))
    for number, count in enumerate(counts.tolist()):
        print(f"{number / 2 - 4:5.1f} {count:6} {'#' * (count // 400)}")

    kept, count = tg.launch(keep_above, blocks, samples, 3.0, tg.out(len(values), tg.float32), tg.out(1, tg.int32, 0))
    outliers = np.sort(kept[: int(count)].numpy())
    print(f"{len(outliers)} samples are above 3")

    right = np.array_equal(counts.numpy(), np.histogram(values, 16, (-4, 4))[0])
    right = right and np.array_equal(outliers, np.sort(values[values > 3]))
    print("correct" if right else "WRONG")
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())

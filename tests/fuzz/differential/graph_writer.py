"""Random tensor graphs."""

import math

from . import graph_model
from .arrays import FLOATS, INTEGERS, NARROW, SIGNED, require
from .case import Case
from .writer import Writer


class GraphWriter(Writer):
    EXTENTS = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 31, 32, 33, 64, 65, 100, 128, 257, 1000, 4099)
    MOST_ELEMENTS = 40_000
    module = "tg"
    language = "graph"

    def __init__(self, seed):
        super().__init__(seed, {"tg": graph_model, "device": None})
        if self.chance(0.04):
            self.extents[0] = 0

    def case(self):
        self.write(1, {self.source: 1})
        steps = {self.source: 1, self.binary: 14, self.unary: 2, self.function: 4, self.select: 2, self.convert: 3}
        steps |= {self.reshape: 6, self.permute: 5, self.slice: 5, self.concat: 3, self.pattern: 2}
        steps |= {self.take: 3, self.update: 3, self.scatter: 2, self.reduce: 7, self.order: 2, self.normalise: 3}
        steps |= {self.matmul: 6, self.experts: 1, self.convolve: 4, self.pool: 2, self.attend: 4}
        self.write(self.rng.randint(2, 12), steps)
        return Case(self.language, (*self.declarations, *(line + "  # kept" * self.chance(0.1) for line in self.lines)))

    def data(self, shape, dtype, spread=None):
        require(math.prod(shape) <= self.MOST_ELEMENTS)
        return self.declare("x", shape, dtype, spread)

    def operand(self, shape, dtype):
        if self.chance(0.7) and (known := self.known(shape, dtype)):
            return known
        if self.chance(0.1):
            return self.let(f"tg.full({shape}, {self.number(dtype)}, dtype={dtype!r}, device=device)")
        if self.chance(0.1):
            return self.let(f"tg.reshape(tg.arange({math.prod(shape)}, dtype={dtype!r}, device=device), {shape})")
        return self.data(shape, dtype)

    def indices(self, shape, length, mode):
        if self.chance(0.3) and (known := self.known(shape, "int32")):
            return f"({known} % {length})" if mode == "raise" else known
        dtype = self.pick("int32", "int64", self.rng.choice(INTEGERS))
        length = min(length, 125) if dtype.endswith("8") else min(length, 30_000)
        lowest = 0 if dtype not in SIGNED else -length if mode == "raise" else -2
        return self.data(shape, dtype, range(lowest, length + 2 * (mode == "drop")))

    def source(self):
        self.variables.append(self.data(self.shape(self.pick(0, 1, 2, 2, 2, 3, 3, 4)), self.dtype()))

    def function(self):
        name, _ = self.variable()
        self.let(f"tg.{self.pick(*graph_model.SMOOTH, 'relu', 'relu', 'square', 'sign', 'contiguous')}({name})")

    def permute(self):
        name, x = self.variable(lambda x: x.ndim > 1)
        self.let(f"tg.permute_dims({name}, {self.rng.sample(range(x.ndim), x.ndim)})")

    def slice(self):
        name, x = self.variable(lambda x: x.ndim > 0)

        def entry(n):
            start, stop = sorted(self.rng.sample(range(n + 1), 2)) if n else (0, 0)
            return self.pick(
                ":", ":", ":", f"{start}:{stop}", f"{start}", f"{start}::{self.pick(2, 3)}", "::-1", "::-2"
            )

        self.let(f"{name}[{', '.join(map(entry, x.shape))}]")

    def pattern(self):
        name, x = self.variable(lambda x: x.ndim > 0 and x.size > 0)
        widths = [(self.pick(0, 1, 3), self.pick(0, 0, 2)) for _ in x.shape]
        pad = f"tg.pad({name}, {widths}, {self.pick('constant', 'edge', 'reflect', 'symmetric', 'wrap')!r})"
        tile = f"tg.tile({name}, {[self.pick(1, 1, 2, 3) for _ in x.shape]})"
        self.let(self.pick(pad, tile, f"tg.tril({name}, {self.pick(-1, 0, 2)})", f"tg.flip({name}, {self.axis(x)})"))

    def take(self):
        name, x = self.variable()
        axis, mode, along = self.axis(x), self.pick("raise", "drop"), self.chance(0.4)
        shape = self.resized(x.shape, axis) if along else self.shape(self.pick(0, 1, 1, 2))
        indices = self.indices(shape, x.shape[axis], mode)
        self.let(f"tg.{'take_along_axis' if along else 'take'}({name}, {indices}, {axis}, mode={mode!r})")

    def update(self):
        name, x = self.variable(lambda x: x.ndim > 0 and x.size > 0)
        shape = tuple(self.pick(n, n, 1, self.rng.randint(1, n)) for n in x.shape)
        room = [n - m for n, m in zip(x.shape, shape, strict=True)]
        offsets = [self.data((), "int32", range(n + 1)) if self.chance(0.3) else self.rng.randint(0, n) for n in room]
        # A part of the target itself is the hard case for an update in place.
        own = f"{name}[{', '.join(f'{n}:' for n in room)}]"
        update = self.pick(own, f"tg.flip({own}, 0)") if self.chance(0.3) else self.operand(shape, x.dtype)
        self.let(f"tg.update_slice({name}, {update}, [{', '.join(map(str, offsets))}])")

    def scatter(self):
        name, x = self.variable()
        axis, mode = self.axis(x), self.pick("raise", "drop")
        shape = self.resized(x.shape, axis)
        indices = self.indices(self.pick(shape, (shape[axis],)), x.shape[axis], mode)
        function = "scatter" + self.pick("", "_add", "_add", "_mul", "_max", "_min")
        deterministic = self.chance(0.7) or x.dtype in NARROW
        self.let(f"tg.{function}({name}, {indices}, {self.operand(shape, x.dtype)}, {axis}, {mode!r}, {deterministic})")

    def reduce(self):
        name, x = self.variable(lambda x: x.ndim > 0)
        usual = self.pick("sum", "sum", "max", "min")
        function = self.pick(usual, self.pick("prod", "argmax", "argmin", "any", "all", "mean", "var", "logsumexp"))
        some = tuple(self.rng.sample(range(x.ndim), self.rng.randint(1, x.ndim)))
        axis = self.pick(-1, -1, self.axis(x), self.axis(x), None, some)
        self.let(f"tg.{function}({name}, {axis}, keepdims={self.chance(0.6)})")

    def order(self):
        name, x = self.variable()
        axis, down = self.axis(x), self.chance(0.5)
        top = f"tg.top_k({name}, {self.rng.randint(1, x.shape[axis])}, {axis}, largest={down})[{self.pick(0, 1)}]"
        sort = f"tg.{self.pick('sort', 'argsort')}({name}, {axis}, descending={down})"
        self.let(self.pick(top, sort, f"tg.cumsum({name}, {axis})", f"tg.cumsum({name}, {axis})"))

    def normalise(self):
        name, x = self.variable(lambda x: x.ndim > 0 and x.dtype in FLOATS)
        if self.chance(0.4):
            self.let(f"tg.softmax({name}, {self.pick(-1, self.axis(x))})")
        else:
            self.let(
                f"tg.{self.pick('rms_norm', 'layer_norm')}({name}, {self.operand(x.shape[-1:], x.dtype)}, eps=0.25)"
            )

    def matmul(self):
        name, x = self.variable(lambda x: x.ndim > 0)
        batch = self.pick((), (), self.narrower(x.shape[:-2]))
        if x.ndim > 1 and self.chance(0.25):
            self.let(f"tg.matmul({self.operand((*batch, self.extent(), x.shape[-2]), x.dtype)}, {name})")
            return
        shape = x.shape[-1:] if self.chance(0.1) else (*batch, x.shape[-1], self.extent())
        product = self.let(f"tg.matmul({name}, {self.operand(shape, x.dtype)})")
        if self.chance(0.25):
            self.let(f"tg.relu({product}) {self.pick('*', '+')} tg.matmul({name}, {self.data(shape, x.dtype)})")

    def experts(self):
        name, x = self.variable(lambda x: x.ndim == 2)
        count, mode = self.pick(1, 2, 5), self.pick("raise", "drop")
        weights = self.operand((count, x.shape[1], self.extent()), x.dtype)
        self.let(f"tg.grouped_matmul({name}, {weights}, {self.indices(x.shape[:1], count, mode)}, mode={mode!r})")

    def convolve(self):
        name, x = self.variable(lambda x: x.ndim in (3, 4) and x.size > 0)
        groups = self.rng.choice([n for n in (1, 1, 2, x.shape[1]) if x.shape[1] % n == 0])
        shape = (groups * self.pick(1, 2, 5, 16), x.shape[1] // groups, *(self.pick(1, 2, 3, 5) for _ in x.shape[2:]))
        require(x.size * shape[0] <= 4 * self.MOST_ELEMENTS * x.shape[1])
        options = f"stride={self.pick(1, 1, 2)}, padding={self.pick(0, 1, 2)}, dilation={self.pick(1, 1, 2)}"
        function = self.pick("conv", "conv", "conv_transpose")
        if function == "conv_transpose":
            shape = (x.shape[1], shape[0] // groups, *shape[2:])
        self.let(f"tg.{function}{x.ndim - 2}d({name}, {self.operand(shape, x.dtype)}, {options}, groups={groups})")

    def pool(self):
        name, x = self.variable(lambda x: x.ndim in (3, 4))
        options = f"{self.pick(1, 2, 3, 5)}, stride={self.pick(1, 2, 3)}, padding={self.pick(0, 0, 1, 2)}"
        self.let(f"tg.{self.pick('max', 'avg')}_pool{x.ndim - 2}d({name}, {options})")

    def attend(self):
        name, x = self.variable(lambda x: x.ndim == 4 and 0 < x.shape[2] < 300)
        batch, heads, queries, dim = x.shape
        length = max(queries + self.pick(0, 0, 1, 70, -2), 1)
        shape = (batch, self.pick(1, heads), length, dim)
        options = f"causal={self.chance(0.5)}"
        if self.chance(0.3):
            options += f", window={self.pick(0, 2, 40), self.pick(0, 3)}"
        if self.chance(0.3):
            options += f", key_length={self.data((batch,), 'int32', range(length + 1))}"
        if self.chance(0.3):
            options += f", mask={self.operand(self.narrower((batch, heads, queries, length)), 'bool')}"
        self.let(f"tg.attention({name}, {self.operand(shape, x.dtype)}, {self.operand(shape, x.dtype)}, {options})")


class DerivativeWriter(GraphWriter):
    """Small graphs of float32."""

    EXTENTS = (1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 16, 17, 33, 70)
    MOST_ELEMENTS = 2000
    language = "derivative"

    def __init__(self, seed):
        super().__init__(seed)
        self.dtypes, self.spread = ["float32"], "small"

"""What the two generators share. The model runs each line as it is written, and so knows every variable's type."""

import math
import random

from .arrays import BINARY, DTYPES, FLOATS, INTEGERS, SYMBOLS, UNSIGNED, Array, require
from .case import INVALID, NAME
from .inputs import LAYOUTS, Data


class Writer:
    """A subclass gives `EXTENTS`, `MOST_ELEMENTS`, `operand`, and `module`: the name under which it calls functions."""

    def __init__(self, seed, scope):
        self.rng = random.Random(seed)
        self.scope = scope
        self.declarations, self.lines = [], []
        self.variables = []  # Those that the next line can see.
        self.count = 0
        # Few extents and dtypes, so that values fit each other.
        self.extents = self.rng.choices(self.EXTENTS, k=3)
        self.dtypes = self.rng.choices(DTYPES + 3 * ["float32", "int32"] + ["float16"], k=2)
        self.spread = "wide" if self.chance(0.3) else "small"

    def chance(self, share):
        return self.rng.random() < share

    def pick(self, *choices):
        return self.rng.choice(choices)

    def name(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    def extent(self):
        return self.rng.choice(self.extents if self.chance(0.85) else self.EXTENTS)

    def shape(self, rank):
        shape = [self.extent() for _ in range(rank)]
        while math.prod(shape) > self.MOST_ELEMENTS:
            shape[self.rng.randrange(rank)] = self.rng.randint(1, 5)
        return tuple(shape)

    def dtype(self, among=DTYPES):
        usual = [dtype for dtype in self.dtypes if dtype in among]
        return self.rng.choice(usual if usual and self.chance(0.85) else among)

    def axis(self, x):
        require(x.ndim > 0)
        return self.rng.randrange(-x.ndim, x.ndim)

    def narrower(self, shape):
        """A shape that broadcasts to `shape`."""
        return tuple(1 if self.chance(0.3) else n for n in shape[self.pick(0, 0, 1) :])

    def regrouped(self, shape):
        """Another shape with as many elements."""
        left, extents = math.prod(shape), []
        for _ in range(self.rng.randint(0, 2)):
            extents.append(self.rng.choice([n for n in range(1, 130) if left % n == 0]))
            left //= extents[-1]
        return tuple(self.rng.sample([*extents, left], len(extents) + 1))

    def number(self, dtype):
        if dtype == "bool":
            return self.pick(True, False)
        if dtype in FLOATS:
            return self.pick(0.0, 1.0, -1.0, 0.5, 2.0, -3.0, 0.25)
        return self.pick(0, 1, 2, 3, 4, 7, 8, 31, 32, 100, *(() if dtype in UNSIGNED else (-1, -2, -128)))

    def literal(self, dtype, other):
        """A number that is to meet `other`."""
        return f"({self.number(dtype)})"

    def declare(self, letter, shape, dtype, spread=None, layout=None):
        layout = layout or ("dense" if self.chance(0.5) else self.rng.choice(LAYOUTS))
        fields = (tuple(shape), dtype, self.rng.randrange(1000), spread or self.spread, layout)
        name = self.name(letter)
        self.scope[name] = self.bound(Data(*fields).array())
        self.declarations.append(f"{name} = Data{fields}")
        return name

    def bound(self, array):
        """What the name of a declared array stands for."""
        return array

    def accepts(self, value):
        return value.size <= self.MOST_ELEMENTS and value.ndim <= 5

    def emit(self, line):
        self.lines.append(line)

    def let(self, expression):
        value = eval(expression, self.scope)
        require(isinstance(value, Array) and self.accepts(value))
        name = self.name("v")
        self.scope[name] = value
        self.emit(f"{name} = {expression}")
        self.variables.append(name)
        return name

    def unused(self):
        names = NAME.findall("\n".join(self.lines))
        return [name for name in self.variables if names.count(name) == 1]

    def variable(self, suits=lambda x: True):
        """The name and value of one that suits, and most often of one that nothing has used yet."""
        suitable = [name for name in self.variables if suits(self.scope[name])]
        require(suitable)
        unused = [name for name in self.unused() if name in suitable]
        name = self.rng.choice(unused if unused and self.chance(0.8) else suitable)
        return name, self.scope[name]

    def known(self, shape, dtype):
        """An expression of this type, made of a variable, if there is one of that shape."""
        if not any(self.scope[name].shape == shape for name in self.variables):
            return None
        name, value = self.variable(lambda x: x.shape == shape)
        if value.dtype == dtype:
            return name
        return f"({name} > 1)" if dtype == "bool" else f"{name}.astype({dtype!r})"

    def attempt(self, step):
        """Takes back all that `step` wrote if the model refuses it."""
        lists = [self.declarations, self.lines, self.variables]
        before = [list(entries) for entries in lists]
        try:
            step()
        except INVALID:
            for entries, kept in zip(lists, before, strict=True):
                entries[:] = kept
            return False
        return True

    def write(self, count, steps):
        """`steps` gives each way of writing a statement its weight."""
        for _ in range(20 * count):
            count -= self.attempt(self.rng.choices(list(steps), list(steps.values()))[0])
            if count == 0:
                return

    def binary(self):
        name, x = self.variable()
        operator = self.pick(*BINARY, *4 * ["add", "subtract", "multiply"])
        shape = x.shape if self.chance(0.6) else self.narrower(x.shape) if self.chance(0.8) else (2, *x.shape)
        dtype = x.dtype if self.chance(0.85) else self.dtype()
        other = self.literal(dtype, x) if self.chance(0.25) else self.operand(shape, dtype)
        left, right = self.rng.sample([name, other], 2)
        if operator in SYMBOLS:
            self.let(f"{left} {SYMBOLS[operator][0]} {right}")
        else:
            self.let(f"{self.module}.{operator}({left}, {right})")

    def unary(self):
        name, _ = self.variable()
        function = self.pick("abs", "floor", "ceil", "round", "trunc", "isnan", "isinf", "isfinite")
        self.let(self.pick(f"-{name}", f"~{name}", f"{self.module}.{function}({name})"))

    def select(self):
        name, x = self.variable()
        condition = self.operand(self.pick(x.shape, self.narrower(x.shape)), "bool")
        other = self.number(x.dtype) if self.chance(0.3) else self.operand(x.shape, x.dtype)
        self.let(f"{self.module}.where({condition}, {name}, {other})")

    def convert(self):
        name, _ = self.variable()
        if self.chance(0.2):
            self.let(f"{self.module}.bitcast({name}, {self.rng.choice(INTEGERS)!r})")
        else:
            self.let(f"{name}.astype({self.pick(self.dtype(), self.rng.choice(DTYPES))!r})")

    def reshape(self):
        name, x = self.variable()
        match self.rng.randrange(3):
            case 0:
                self.let(f"{self.module}.reshape({name}, {self.regrouped(x.shape)})")
            case 1:
                self.let(f"{self.module}.expand_dims({name}, {self.rng.randint(0, x.ndim)})")
            case 2:
                shape = [self.extent() if n == 1 else n for n in (1, *x.shape)[self.pick(0, 1) :]]
                require(math.prod(shape) <= self.MOST_ELEMENTS)
                self.let(f"{self.module}.broadcast_to({name}, {tuple(shape)})")

    def resized(self, shape, axis):
        extents = list(shape)
        extents[axis] = self.pick(extents[axis], self.extent())
        require(math.prod(extents) <= self.MOST_ELEMENTS)
        return tuple(extents)

    def concat(self):
        name, x = self.variable()
        axis = self.axis(x)
        parts = [name, *(self.operand(self.resized(x.shape, axis), x.dtype) for _ in range(self.pick(1, 1, 2)))]
        self.rng.shuffle(parts)
        self.let(f"{self.module}.concat([{', '.join(parts)}], {axis})")

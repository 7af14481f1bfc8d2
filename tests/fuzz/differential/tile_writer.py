"""Random tile programs."""

import contextlib

from . import tile_model
from .arrays import DTYPES, FLOATS, HALVES, INTEGERS, NUMBERS, Array, require
from .case import Case
from .writer import Writer

ATOMIC = ["int32", "uint32", "int64", "uint64", *HALVES, "float32", "float64"]
NARROW = [dtype for dtype in ATOMIC if "64" not in dtype]  # Those that WebGPU has.
BINDINGS = 7  # What a browser gives a kernel.


class TileWriter(Writer):
    EXTENTS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 16, 17, 24, 31, 32, 32, 33, 48, 64, 64, 65, 100, 128)
    MOST_ELEMENTS = 4200
    module = "tl"

    def __init__(self, seed):
        zero = Array(0, "int32")
        scope = {"tl": tile_model, "const": lambda value, dtype: tile_model.full((), value, dtype)}
        super().__init__(seed, scope | {"block": zero, "row": zero, "column": zero})
        self.depth = 0
        self.is_matrix = self.chance(0.1)
        if self.is_matrix:  # What a GPU's matrix units and copy engines take.
            self.extents, self.MOST_ELEMENTS = [64, self.pick(16, 32, 80), self.pick(64, 128)], 128 * 128
            self.dtypes = [self.rng.choice(HALVES)]
        self.counters = ["block", "row", "column"]

    def case(self):
        self.emit(f"grid = ({self.pick(1, 2, 3)}, {self.pick(1, 1, 2)})")
        if self.chance(0.3):
            threads, stages = self.pick(0, 32, 64, 128, 256), self.pick(0, 1, 2, 3)
            switches = f"persistent={self.chance(0.3)}, prefetch={stages != 0}, cluster={stages // 2 * 2}"
            self.emit(f"tl.hint(threads={threads}, stages={stages}, {switches})")
        self.sources = [self.array("x", self.dtype(), rank) for rank in (2, self.pick(1, 2, 3))]
        self.scratch = self.array("y", self.dtype(), self.pick(1, 2), "dense")
        self.shared = self.array("z", self.dtype(self.pick(ATOMIC, NARROW, NARROW)), self.pick(1, 2), "dense")
        # Blocks run in any order, so the shared array takes only one kind of update.
        bitwise = ["and", "or", "xor"] if self.scope[self.shared].dtype in INTEGERS else []
        self.update = self.pick("add", "add", "max", "min", *bitwise)
        self.write(1, {self.product_loop if self.is_matrix else self.load: 1})
        self.statements(self.rng.randint(3, 12))
        carried = [name for name in self.variables if any(f"  {name} = " in line for line in self.lines)]
        for name in list(dict.fromkeys(carried + self.unused()[::-1]))[: BINDINGS - len(self.declarations)]:
            x = self.scope[name]
            shape = [n + self.pick(0, 0, 1, -n % 16) for n in x.shape or (1,)]
            result = self.declare("y", shape, x.dtype, layout="dense")
            self.emit(f"tl.store({result}, {[0] * len(shape)}, {name})")
        return Case("tile", (*self.declarations, *self.lines))

    def statements(self, count):
        steps = {self.load: 6, self.make: 2, self.binary: 12, self.unary: 2, self.select: 2, self.convert: 3}
        steps |= {self.reshape: 4, self.transpose: 3, self.slice: 2, self.concat: 2, self.gather: 2, self.scatter: 2}
        steps |= {self.reduce: 4, self.combine: 3, self.sort: 1, self.dot: 3, self.fma: 1}
        steps |= {self.store: 4, self.share: 3, self.exchange: 2}
        if self.depth < 2:
            steps |= {self.loop: 2, self.branch: 2, self.repeat: 1, self.product_loop: 1}
        self.write(count, steps)

    def array(self, letter, dtype, rank, layout=None):
        shape = [n * self.pick(1, 1, 2) + self.pick(0, 0, 1, 3) * (not self.is_matrix) for n in self.shape(rank)]
        return self.declare(letter, shape, dtype, layout=layout)

    def bound(self, array):
        return tile_model.Memory(array).view()

    def accepts(self, value):
        return value.size <= self.MOST_ELEMENTS and value.ndim <= 4 and not value.slack

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def perform(self, statement):
        exec(statement, self.scope)
        self.emit(statement)

    # Operands.

    def literal(self, dtype, other):
        # The dtype that an integer tile and a float number meet in depends on arrays that are yet to be declared.
        number = super().literal(dtype, other)
        return f"const({number}, 'float32')" if dtype in FLOATS and other.dtype not in FLOATS else number

    def scalar(self):
        """A small int32."""
        counter = self.rng.choice(self.counters[-3:])
        match self.rng.randrange(6):
            case 0 | 1:
                return f"const({self.pick(0, 0, 0, 1, 2, 4, 8, -1, -4)}, 'int32')"
            case 2:
                return f"({counter} * {self.pick(1, 2, 4, 8, 16)})"
            case 3:
                return f"({counter} * {self.pick(1, 2, 4, -1, -4)} + {self.pick(1, 2, 4, -1, -4)})"
            case 4:
                return f"({self.rng.choice(self.sources)}.shape[-1] {self.pick('% 5', '// 8', '- 3')})"
        return f"({self.operand((), 'int32')} & 3)"

    def positions(self, shape, length):
        """Mostly inside an axis of `length`."""
        if self.chance(0.5):
            steps = f"tl.iota({shape}, {self.rng.randrange(len(shape))}) * {self.pick(1, 1, 2, 3, -1)}"
            return f"(({steps} + {self.scalar()}){self.pick('', f' % {length}', ' // 2', ' ^ 1')})"
        return f"({self.operand(shape, self.dtype(INTEGERS))}{self.pick('', f' % {min(length + 1, 127)}')})"

    def place(self, view, shape):
        """A part of `view`, and an origin in it."""
        lengths, view, entries = self.scope[view].places.shape, self.narrowed(view), []
        if len(lengths) > 1 and self.chance(0.15):
            lengths, view = lengths[1:], f"{view}[{self.scalar()}]"
        for axis, length in enumerate(lengths):
            spanned = len(shape) - len(lengths) + axis
            if shape and self.chance(0.2):
                along = (shape[spanned],) if spanned >= 0 and self.chance(0.6) else shape
                entries.append(self.positions(along, length))
            else:
                entries.append("0" if self.chance(0.4) else self.scalar())
        return f"{view}, [{', '.join(entries)}]"

    def narrowed(self, view):
        if self.chance(0.8):
            return view
        axis, start = self.rng.randrange(self.scope[view].ndim), self.scalar()
        return f"{view}.narrow({axis}, {start}, {self.pick(self.extent(), self.scalar())}, {self.pick(1, 1, 2, 3)})"

    def mask(self, shape):
        if self.chance(0.75):
            return ""
        if shape and self.chance(0.5):
            return f", mask=tl.iota({shape}, {self.rng.randrange(len(shape))}) < {self.scalar()} + {self.extent() // 2}"
        return f", mask={self.operand(self.pick(shape, self.narrower(shape)), 'bool')}"

    def operand(self, shape, dtype):
        if self.chance(0.7) and (known := self.known(shape, dtype)):
            return known
        if self.chance(0.15):
            return f"tl.full({shape}, const({self.number(dtype)}, {dtype!r}), {dtype!r})"
        view = self.rng.choice([name for name in self.sources if self.scope[name].dtype == dtype] or self.sources)
        origin = [self.pick("0", self.rng.choice(self.counters)) for _ in range(self.scope[view].ndim)]
        name = self.let(f"tl.load({view}, [{', '.join(origin)}], {shape})")
        return name if self.scope[name].dtype == dtype else f"{name}.astype({dtype!r})"

    # Statements.

    def load(self):
        view = self.pick(*self.sources, self.scratch)
        shape = self.shape(self.pick(0, 1, 2, 2, 3, *3 * [self.scope[view].ndim]))
        fill = f", fill={self.number(self.scope[view].dtype)}" if self.chance(0.3) else ""
        self.let(f"tl.load({self.place(view, shape)}, {shape}{self.mask(shape)}{fill})")

    def store(self):
        name, x = self.variable(lambda x: x.ndim <= self.scope[self.scratch].ndim)
        self.perform(f"tl.store({self.place(self.scratch, x.shape)}, {name}{self.mask(x.shape)})")
        if self.chance(0.5):
            self.let(f"tl.load({self.place(self.scratch, x.shape)}, {x.shape})")

    def elements(self, view, shape):
        extents = self.scope[view].places.shape
        if len(shape) == len(extents) and self.chance(0.6):
            starts = [self.let(self.scalar()) for _ in shape]
            entries = [f"{start} : {start} + {n}" for start, n in zip(starts, shape, strict=True)]
        elif shape and self.chance(0.8):
            entries = [self.positions(shape, n) for n in extents]
        else:
            entries = [self.scalar() for _ in extents]
        return f"{view}[{', '.join(entries)},]"

    def share(self):
        name, x = self.variable()
        engine = ", use_tma=True" if self.update == "add" and self.chance(0.2) else ""
        elements = self.elements(self.shared, x.shape)
        self.perform(f"tl.atomic_{self.update}({elements}, {name}{self.mask(x.shape)}{engine})")

    def exchange(self):
        """No other block touches the scratch array, so its previous values are fixed."""
        name, x = self.variable()
        operands = f"{self.elements(self.scratch, x.shape)}, {name}{self.mask(x.shape)}"
        kind = self.pick("add", "max", "min", "exchange")
        self.let(f"tl.atomic_{kind}({operands}{'' if kind == 'exchange' else ', return_prev=True'})")

    def make(self):
        shape, dtype = self.shape(self.pick(1, 2, 2, 3)), self.dtype()
        constant = f"tl.full({shape}, const({self.number(dtype)}, {dtype!r}), {dtype!r})"
        self.let(self.pick(constant, self.positions(shape, 7), f"tl.iota({shape}, {self.rng.randrange(len(shape))})"))

    def fma(self):
        name, x = self.variable()
        self.let(f"tl.fma({name}, {self.operand(x.shape, x.dtype)}, {self.operand(self.narrower(x.shape), x.dtype)})")

    def transpose(self):
        name, x = self.variable(lambda x: x.ndim > 1)
        self.let(f"tl.transpose({name}, {self.rng.sample(range(x.ndim), x.ndim)})")

    def slice(self):
        name, x = self.variable(lambda x: x.size > 1)
        shape = tuple(self.pick(n, max(n // 2, 1), self.rng.randint(1, n)) for n in x.shape)
        start = tuple(self.pick(0, n - m, self.rng.randint(0, n - m)) for n, m in zip(x.shape, shape, strict=True))
        self.let(f"tl.slice({name}, {start}, {shape})")

    def gather(self):
        name, x = self.variable()
        axis = self.axis(x)
        self.let(f"tl.gather({name}, {self.positions(self.resized(x.shape, axis), x.shape[axis])}, {axis})")

    def scatter(self):
        name, x = self.variable()
        axis = self.axis(x)
        shape = self.resized(x.shape, axis)
        operands = f"{name}, {self.positions(shape, x.shape[axis])}, {self.operand(shape, x.dtype)}, {axis}"
        self.let(f"tl.scatter_{self.pick('add', 'add', 'mul', 'max', 'min')}({operands})")

    def reduce(self):
        name, x = self.variable(lambda x: x.ndim > 0)
        axis = None if self.chance(0.2) else self.axis(x)
        self.let(f"tl.{self.pick('sum', 'sum', 'prod', 'max', 'min')}({name}, {axis}, {self.chance(0.5)})")

    def combine(self):
        name, x = self.variable(lambda x: x.ndim > 0)
        if x.dtype not in INTEGERS or self.chance(0.3):
            self.let(f"tl.cumsum({name}, {self.axis(x)})")
            return
        function, combiner = self.pick(
            ("scan", "[p[0] * q[0], p[1] * q[0] + q[1]]"),
            ("scan", "[tl.where(q[0] == 0, p[0], q[0]), tl.where(q[0] == 0, p[1] + q[1], q[1])]"),
            ("reduce", "[p[0] ^ q[0], p[1] + q[1] + 1]"),
            ("reduce", "[p[0] & q[0], tl.minimum(p[1], q[1])]"),
        )
        tiles = f"[{name}, {self.operand(x.shape, x.dtype)}]"
        self.let(f"tl.{function}({tiles}, lambda p, q: {combiner}, {self.axis(x)})[{self.pick(0, 1, 1)}]")

    def sort(self):
        name, x = self.variable(lambda x: x.ndim > 0)
        options = f"{self.axis(x)}, descending={self.chance(0.5)}"
        if self.chance(0.5):
            self.let(f"tl.argsort({name}, {options})")
        else:
            self.let(f"tl.sort([{name}, {self.operand(x.shape, self.dtype(DTYPES))}], {options})[{self.pick(0, 1)}]")

    def dot(self):
        name, x = self.variable(lambda x: x.ndim == 2)
        other, left = self.extent(), self.chance(0.6)
        require(other * max(x.shape) <= self.MOST_ELEMENTS)
        factor = self.operand((x.shape[1], other) if left else (other, x.shape[0]), x.dtype)
        factors = f"{name}, {factor}" if left else f"{factor}, {name}"
        shape = (x.shape[0], other) if left else (other, x.shape[1])
        total = self.operand(shape, tile_model.accumulator_dtype(x.dtype)) if self.chance(0.4) else None
        self.let(f"tl.dot({factors}, {total})")

    # Control flow.

    @contextlib.contextmanager
    def region(self, heading, counter=None):
        self.emit(heading)
        outer, counters = list(self.variables), list(self.counters)
        if counter:
            self.scope[counter] = Array(0, "int32")
            self.counters.append(counter)
        self.depth += 1
        try:
            yield outer
        finally:
            self.depth -= 1
            self.variables[:], self.counters[:] = outer, counters

    def body(self, outer):
        """Statements, and then assignments that carry their results out."""
        self.statements(self.rng.randint(1, 3))
        for name in self.rng.sample(outer, min(len(outer), self.pick(1, 2))):
            x = self.scope[name]
            value = self.operand(x.shape, x.dtype)
            symbol = "^" if x.dtype == "bool" else self.pick("+", "-")
            self.perform(f"{name} = {self.pick(value, f'{name} {symbol} {value}', f'{value} {symbol} {name}')}")

    def loop(self):
        counter = self.name("i")
        stop = f"{self.scalar()} % 5 + {self.pick(0, 1, 3)}"
        with self.region(
            f"for {counter} in tl.range({self.pick(0, 0, 1, -2)}, {stop}, {self.pick(1, 1, 2)}):", counter
        ) as outer:
            self.body(outer)

    def repeat(self):
        counter = self.name("i")
        self.perform(f"{counter} = {self.scalar()} % 4")
        with self.region(f"while {counter} > 0:", counter) as outer:
            self.emit(f"{counter} -= 1")
            self.body(outer)
            if self.chance(0.3):
                self.emit(f"if {self.scalar()} > 1: break")

    def branch(self):
        with self.region(f"if {self.scalar()} % {self.pick(2, 3)} == 0:") as outer:
            self.body(outer)
        if self.chance(0.5):
            with self.region("else:") as outer:
                self.body(outer)

    def product_loop(self):
        """The form that GPUs pipeline."""
        m, n, k = self.extent(), self.extent(), self.pick(8, 16, 32, self.extent())
        a, b = self.sources[0], self.rng.choice([name for name in self.sources if self.scope[name].ndim == 2])
        dtype = self.scope[a].dtype
        require(dtype in NUMBERS and max(m, n, k) * n <= self.MOST_ELEMENTS and m * k <= self.MOST_ELEMENTS)
        total = self.let(f"tl.full({(m, n)}, 0, {tile_model.accumulator_dtype(dtype)!r})")
        rows = self.pick("0", self.scalar(), self.positions((m,), self.scope[a].places.shape[0]))
        counter = self.name("i")
        with self.region(f"for {counter} in tl.range({self.pick(0, 'row')}, {a}.shape[1], {k}):", counter):
            left = self.let(f"tl.load({a}, [{rows}, {counter}], {(m, k)}{self.mask((m, k))})")
            plain = f"tl.load({b}, [{counter}, column * {n}], {(k, n)})"
            right = self.let(self.pick(plain, f"tl.transpose(tl.load({b}, [0, {counter}], {(n, k)}), [1, 0])"))
            right = f"{right}.astype({dtype!r})"
            if self.chance(0.3):  # One product feeds another, as in attention.
                left = self.let(f"tl.minimum(tl.abs(tl.dot({left}, {right})), 3).astype({dtype!r})")
                right = self.let(f"tl.load({a}, [0, {counter}], {(n, n)})")
            self.perform(f"{total} = tl.dot({left}, {right}, {total})")
            if self.chance(0.3):
                self.statements(1)

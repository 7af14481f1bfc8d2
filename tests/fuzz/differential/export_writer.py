"""Writes a few lines of PyTorch, with the parameters that exporters and runtimes tend to get wrong."""

import math

import torch

from . import exports
from .arrays import require
from .case import Case
from .writer import Writer

SCALES = [1 / 3, 2 / 3, 1 / 7, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 1.0, 1.1, 1.2, 1.3, 1.5, 1.6, 5 / 3, 2.0, 2.5, 3.0]
LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
ACTIVATIONS = ["relu", "relu6", "gelu", "silu", "mish", "selu", "softplus", "softsign", "hardswish", "logsigmoid"]


class ExportWriter(Writer):
    EXTENTS = (1, 2, 3, 4, 5, 6, 7, 9, 10, 12, 15, 16, 21, 30, 33)
    MOST_ELEMENTS = 8000

    def __init__(self, seed):
        super().__init__(seed, exports.scope())

    def case(self):
        spatial = [self.extent() for _ in range(self.pick(1, 2, 2, 2, 3))]
        shape = (self.pick(1, 1, 2), self.pick(1, 2, 3, 4, 6, 16), *spatial)
        fits = math.prod(shape) <= self.MOST_ELEMENTS
        self.variables.append(self.floats(shape if fits else self.shape(len(shape)), "x"))
        common = [self.interpolate, self.pool, self.convolve, self.normalise, self.index, self.pad]
        rare = [self.sample, self.scatter, self.reduce, self.rearrange, self.activate, self.attend, self.integers]
        self.write(self.pick(1, 1, 2, 3), dict.fromkeys(common, 2) | dict.fromkeys(rare, 1))
        return Case("onnx", (*self.declarations, *self.lines))

    def bound(self, array):
        return exports.to_torch(array)

    def let(self, expression):
        with exports.undefined_if_refused():
            value = eval(expression, self.scope)
        require(value.dtype == torch.float32 and value.numel() <= 4 * self.MOST_ELEMENTS)
        name = self.name("v")
        self.scope[name] = value
        self.emit(f"{name} = {expression}")
        self.variables.append(name)

    def floats(self, shape, letter=None):
        return self.declare(letter or self.pick("w", "w", "x"), shape, "float32", "real", "dense")

    def indices(self, shape, extent, negative=False):
        require(extent > 0)
        return self.declare(self.pick("w", "x"), shape, "int64", range(-extent if negative else 0, extent), "dense")

    def image(self, ranks=(1, 2, 3)):
        """A batch of channels with so many further axes: its name, its value, and that number."""
        name, x = self.variable(lambda x: x.ndim - 2 in ranks and x.numel() > 0)
        return name, x, x.ndim - 2

    def each(self, rank, *choices):
        return tuple(self.pick(*choices) for _ in range(rank))

    def flag(self):
        return self.chance(0.5)

    def interpolate(self):
        name, _, rank = self.image()
        mode = self.pick("nearest", "nearest", LINEAR[rank], "bicubic")
        options = f"mode={mode!r}" + ("" if mode == "nearest" else f", align_corners={self.flag()}")
        if self.chance(0.3):
            return self.let(f"F.interpolate({name}, {tuple(self.rng.randint(1, 45) for _ in range(rank))}, {options})")
        scales = self.each(rank, *SCALES, round(self.rng.uniform(0.1, 3), 2))
        self.let(f"F.interpolate({name}, None, {scales}, {options}, recompute_scale_factor={self.chance(0.2)})")

    def sample(self):
        name, x, rank = self.image((2, 3))
        grid = self.floats((x.shape[0], *self.each(rank, 1, 3, 4), rank))
        mode, padding = self.pick("bilinear", "nearest", "bicubic"), self.pick("zeros", "border", "reflection")
        self.let(f"F.grid_sample({name}, {grid} * {self.pick(0.5, 1.0, 3.0)}, {mode!r}, {padding!r}, {self.flag()})")

    def pool(self):
        name, x, rank = self.image()
        kernel, stride = self.each(rank, 1, 2, 3, 4, 5), self.each(rank, 1, 2, 3, 4)
        padding = tuple(self.rng.randint(0, size // 2) for size in kernel)
        divisors = tuple(self.rng.choice([k for k in range(1, n + 1) if n % k == 0]) for n in x.shape[2:])
        window = f"{name}, {kernel}, {stride}, {padding}"
        self.let(
            self.pick(
                f"F.max_pool{rank}d({window}, {self.each(rank, 1, 1, 2, 3)}, {self.flag()})",
                f"F.avg_pool{rank}d({window}, {self.flag()}, {self.flag()})",
                f"F.adaptive_avg_pool{rank}d({name}, {divisors})",
                f"F.lp_pool{rank}d({name}.abs(), {self.pick(1, 2, 3)}, {kernel[0]}, {stride[0]}, {self.flag()})",
            )
        )

    def convolve(self):
        name, x, rank = self.image((1, 2))
        channels = x.shape[1]
        groups = self.rng.choice([n for n in (1, 1, 2, 3, channels) if channels % n == 0])
        outputs, kernel = self.pick(1, 2, 5, 16), self.each(rank, 1, 2, 3, 4, 5)
        stride, dilation, padding = self.each(rank, 1, 2, 3), self.each(rank, 1, 1, 2, 3), self.each(rank, 0, 1, 2, 5)
        bias = self.floats((outputs * groups,)) if self.flag() else None
        if self.chance(0.4):
            weights = self.floats((channels, outputs, *kernel))
            extra = tuple(self.rng.randrange(step) for step in stride)
            options = f"{stride}, {padding}, {extra}, {groups}, {dilation}"
            return self.let(f"F.conv_transpose{rank}d({name}, {weights}, {bias}, {options})")
        weights = self.floats((outputs * groups, channels // groups, *kernel))
        steps = self.pick(f"{stride}, {padding}", f"{stride}, 'valid'", "1, 'same'")
        self.let(f"F.conv{rank}d({name}, {weights}, {bias}, {steps}, {dilation}, {groups})")

    def pad(self):
        name, x, rank = self.image()
        mode = self.pick("constant", "reflect", "replicate", "circular")
        widths = self.each(2 * (self.rng.randint(1, x.ndim) if mode == "constant" else rank), -2, -1, 0, 0, 1, 2, 3, 6)
        require(mode != "circular" or min(widths) >= 0)  # Or the exporter corrupts its memory.
        self.let(f"F.pad({name}, {widths}, {mode!r}, {self.pick(0.0, -1.5) if mode == 'constant' else None})")

    def normalise(self):
        name, x, _ = self.image()
        if self.chance(0.3):
            name = f"({name} + {self.pick(10.0, 100.0)})"
        channels, last, epsilon = x.shape[1], tuple(x.shape[-self.pick(1, 1, 2) :]), self.pick(1e-5, 1e-3, 0.5)
        kind = self.rng.randrange(7)
        affine = f"{self.floats(last if kind == 0 else (channels,))}, {self.floats(last if kind == 0 else (channels,))}"
        if kind == 3:
            statistics = f"{self.floats((channels,))}, {self.floats((channels,))}.abs()"
            return self.let(f"F.batch_norm({name}, {statistics}, {affine}, eps={epsilon})")
        forms = {
            0: f"F.layer_norm({name}, {last}, {affine}, {epsilon})",
            1: f"F.group_norm({name}, {self.pick(1, 2, 3, channels)}, {affine}, {epsilon})",
            2: f"F.instance_norm({name}, None, None, {affine}, eps={epsilon})",
            4: f"F.local_response_norm({name}, {self.pick(1, 2, 3, 4)}, 0.1)",
            5: f"F.normalize({name}, {self.pick(1.0, 2.0, 3.0)}, {self.axis(x)})",
            6: f"F.{self.pick('softmax', 'log_softmax')}({name}, {self.axis(x)})",
        }
        self.let(forms[kind])

    def span(self, extent):
        start, stop = (self.pick("", self.rng.randint(-extent - 2, extent + 2)) for _ in range(2))
        return f"{start}:{stop}:{self.pick(1, 1, 2, 3)}"

    def index(self):
        name, x = self.variable(lambda x: x.ndim > 0)
        axis = self.axis(x)
        extent = x.shape[axis]
        match self.rng.randrange(4):
            case 0:
                shape = [self.rng.randint(1, max(n, 1)) for n in x.shape]
                self.let(f"torch.gather({name}, {axis}, {self.indices(shape, extent)})")
            case 1:
                self.let(f"torch.index_select({name}, {axis}, {self.indices((self.extent(),), extent)})")
            case 2:
                self.let(f"{name}[{name} > {self.pick(-1.0, 0.5, 1000.0)}]")
            case 3:
                shape = self.each(self.pick(1, 2), 1, 2, 3)
                kinds = [
                    self.span,
                    self.span,
                    lambda n: self.rng.randint(-n, n - 1),
                    lambda n: self.indices(shape, n, True),
                ]
                self.let(f"{name}[{', '.join(str(self.rng.choice(kinds)(n)) for n in x.shape)}]")
                require(self.scope[self.variables[-1]].numel() > 0)  # Or the exporter may divide by zero.

    def scatter(self):
        name, x = self.variable(lambda x: x.ndim > 0)
        axis, shape = self.axis(x), [self.rng.randint(1, max(n, 1)) for n in x.shape]
        arguments = f"{name}, {axis}, {self.indices(shape, x.shape[axis])}, {self.floats(shape)}"
        how = self.pick("sum", "prod", "amax", "amin")
        part = f"{axis}, {self.rng.randint(0, 2)}, None, {self.pick(1, 2)}"
        self.let(
            self.pick(
                f"torch.scatter_add({arguments})",
                f"torch.scatter_reduce({arguments}, {how!r})",
                f"torch.slice_scatter({name}, -torch.ops.aten.slice({name}, {part}), {part})",
                f"torch.index_put({name}, ({name} > 0.5,), torch.tensor(7.0))",
            )
        )

    def reduce(self):
        name, x = self.variable()
        axis, keep = self.axis(x), self.flag()
        axes = tuple({axis % x.ndim, self.axis(x) % x.ndim})
        self.let(
            self.pick(
                f"torch.{self.pick('sum', 'mean', 'amax', 'amin', 'logsumexp')}({name}, {axes}, {keep})",
                f"torch.{self.pick('var', 'std')}({name}, {axes}, correction={self.pick(0, 1)}, keepdim={keep})",
                f"torch.linalg.vector_norm({name}, {self.pick(1, 2, 3)}, {axes}, {keep})",
                f"torch.{self.pick('argmax', 'argmin')}({name}.round(), {axis}, {keep}).float()",
                f"torch.topk({name}, {self.pick(1, 2, 5)}, {axis}, {self.flag()})[0]",
                f"torch.{self.pick('cumsum', 'prod')}({name}, {axis})",
            )
        )

    def rearrange(self):
        name, x = self.variable()
        axis, other, step = self.axis(x), self.axis(x), self.pick(1, 2, 3)
        self.let(
            self.pick(
                f"torch.roll({name}, {self.rng.randint(-4, 4)}, {axis})",
                f"torch.flip({name}.transpose({axis}, {other}), ({axis},))",
                f"torch.{self.pick('tril', 'triu')}({name}, {self.rng.randint(-3, 3)})",
                f"torch.{self.pick('chunk', 'split')}({name}, {self.pick(2, 3, 4)}, {axis})[-1]",
                f"torch.repeat_interleave({name}, {step}, {axis})",
                f"{name}.repeat({self.each(x.ndim, 1, 1, 2)})",
                f"{name}.unfold({axis}, {self.pick(1, 2, 3)}, {step})",
                f"{name}.reshape({self.regrouped(x.shape)})",
                f"F.{self.pick('pixel_shuffle', 'pixel_unshuffle')}({name}, {step})",
                f"F.unfold({name}, {self.each(2, 1, 2, 3)}, {self.pick(1, 2)}, {self.pick(0, 1)}, {step})",
            )
        )

    def activate(self):
        name, x = self.variable()
        name, slope = f"{name} * {self.pick(1.0, 4.0, 50.0)}", self.pick(0.1, 1.0, 2.5)
        self.let(
            self.pick(
                f"F.{self.pick(*ACTIVATIONS)}({name})",
                f"F.{self.pick('elu', 'celu', 'leaky_relu', 'softshrink', 'hardshrink', 'softplus')}({name}, {slope})",
                f"F.gelu({name}, approximate='tanh')",
                f"F.glu({name}, {self.axis(x)})",
                f"torch.clamp({name}, {self.pick(None, -1.0, 2.0)}, 1.0)",
                f"torch.pow({name}, {self.pick(2, 3, 2.0, -1)})",
            )
        )

    def attend(self):
        name, x = self.variable(lambda x: x.ndim in (3, 4) and x.numel() > 0)
        keys = (*x.shape[:-2], self.extent(), x.shape[-1])
        mask = self.floats(self.narrower((*x.shape[:-1], keys[-2])))
        options = self.pick(mask, f"{mask} > -1", "is_causal=True", "scale=0.3")
        self.let(f"F.scaled_dot_product_attention({name}, {self.floats(keys)}, {self.floats(keys)}, {options})")

    def integers(self):
        name, x = self.variable()
        left = self.declare("x", x.shape, self.pick("int32", "int64"), "small", "dense")
        right = self.pick(2, 3, -2, -4)
        quotient = f"torch.div({left}, {right}, rounding_mode={self.pick('floor', 'trunc')!r})"
        rest = f"torch.{self.pick('remainder', 'fmod')}({left}, {right})"
        self.let(f"{name} + {self.pick(quotient, rest, f'({left} / 2).round()', f'({left} / 4).long()')}")

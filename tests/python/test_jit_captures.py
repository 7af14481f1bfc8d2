"""`jit` notices when what a function reads has changed."""

import contextvars
import copy
import dataclasses
import enum
import functools
import gc
import pickle
import runpy
import sys
import types
import weakref

import numpy as np
import pytest
import torch

import tegula as tg
from oracle import cases, raises

scale = None


def ones(size=1):
    return tg.ones(size, device="cpu")


def by_global(x):
    return x * scale


class Layer:
    bias = 0

    def __init__(self, w):
        self.w = w
        self.steps = 0
        self.activation = self.identity  # A cycle.

    def identity(self, x):
        return x

    @tg.jit
    def __call__(self, x):
        return self.activation(x * self.w + self.bias)

    @tg.jit(donate=[1])
    def update(self, state):
        return state + self.w


@dataclasses.dataclass(slots=True)
class Slotted:
    w: tg.Tensor

    @tg.jit
    def apply(self, x):
        return x * self.w


def test_a_rebound_variable_serves_every_shape(device):
    w = tg.ones(1, device=device)
    function = tg.jit(lambda x: x * w)
    assert function(tg.ones(2, device=device)).tolist() == [1, 1]
    w = w * 10
    assert function(tg.ones(2, device=device)).tolist() == [10, 10]
    assert function(tg.ones(3, device=device)).tolist() == [10, 10, 10]


def holders():
    """Each function gives its argument times a factor, beside a way to set that."""
    table, items, space, array = {"a": {"w": 1}}, [1], types.SimpleNamespace(w=1), np.ones(100_000, np.float32)
    tensor, layer, slotted = torch.ones(1), Layer(1), Slotted(1)

    module, variable, reference = types.ModuleType("settings"), contextvars.ContextVar("w"), weakref.ref(layer)

    def tripled(x, held=items):
        return x * held[0]

    return {
        "global": (lambda x: by_global(x), lambda w: globals().update(scale=w)),
        "dict": (lambda x: x * table["a"]["w"], lambda w: table["a"].update(w=w)),
        "list": (lambda x: x * sum(w for w in items), lambda w: items.__setitem__(0, w)),
        "default": (tripled, lambda w: items.__setitem__(0, w)),
        "attribute": (lambda x: x * space.w, lambda w: setattr(space, "w", w)),
        "getattr": (lambda x: x * getattr(space, chr(119)), lambda w: setattr(space, "w", w)),
        "partial": (functools.partial(lambda s, x: x * s.w, space), lambda w: setattr(space, "w", w)),
        "grad": (tg.grad(lambda x: tg.sum(x * space.w)), lambda w: setattr(space, "w", w)),
        "default of getattr": (lambda x: x * getattr(module, "w", 1), lambda w: setattr(module, "w", w)),
        "globals": (lambda x: x * globals()["scale"], lambda w: globals().update(scale=w)),
        "modules": (lambda x: x * sys.modules[__name__].scale, lambda w: globals().update(scale=w)),
        "context": (lambda x: x * variable.get(), variable.set),
        "weakref": (lambda x: x * reference().w, lambda w: setattr(layer, "w", w)),
        "numpy": (lambda x: x * tg.asarray(array, device="cpu")[-1], array.fill),
        "torch": (lambda x: x * tg.asarray(tensor, device="cpu"), tensor.fill_),
        "method": (lambda x: layer(x), lambda w: setattr(layer, "w", w)),
        "slots": (lambda x: slotted.apply(x), lambda w: setattr(slotted, "w", w)),
    }


@cases("name", list(holders()))
def test_a_change_is_noticed_wherever_it_is(name):
    function, assign = holders()[name]
    compiled = tg.jit(function)
    for w in (2, 3, 3, 2):
        assign(w)
        assert compiled(ones()).item() == w
    assert compiled.cache_size() == 1


def test_an_installed_object_does_not_lead_through_the_whole_process(tmp_path, monkeypatch):
    source = tmp_path / "site-packages" / "settings.py"
    source.parent.mkdir()
    source.write_text(
        "import sys\nimport types\nusage = types.SimpleNamespace(calls=0)\n"
        "class Settings:\n    gain = property(lambda self: self._gain if sys.modules and usage.calls >= 0 else 0)"
    )
    installed = runpy.run_path(str(source), {"__file__": str(source)})
    settings, traces = installed["Settings"](), []
    compiled = tg.jit(lambda x: (traces.append(1), x * settings.gain)[1])
    for step, settings._gain in enumerate([2, 2, 3, 3]):
        installed["usage"].calls += 1
        monkeypatch.setitem(sys.modules, f"imported_at_{step}", types.ModuleType("late"))
        assert compiled(ones()).item() == settings._gain
    assert len(traces) == 2


def test_a_function_that_advances_its_own_state_does_so_on_every_call():
    state = types.SimpleNamespace(key=tg.random.key(0, device="cpu"))
    generator = np.random.default_rng(0)

    def draw(x):
        state.key, key = tg.random.split(state.key)
        return x * tg.random.uniform(key, (1,))

    for function in map(tg.jit, (draw, lambda x: x * generator.random())):
        assert len({function(ones()).item() for _ in range(3)}) == 3


def test_what_is_not_read_may_change():
    calls, counts, shapes, layer = 0, {"traces": 0}, [], Layer(2)
    state = {"w": 1, "step": 0}

    @tg.jit
    def function(x):
        nonlocal calls
        assert x.ndim == 1  # Which pytest turns into calls of its own.
        calls += 1
        counts["traces"] += 1
        shapes.append(x.shape)
        return layer(x) * state["w"] * getattr(layer, "bias", 0) ** 0

    for size in (1, 2, 1, 2):
        layer.steps += 1
        state["step"] += 1
        assert function(ones(size)).tolist() == [2] * size
    assert calls == counts["traces"] == len(shapes) == 2


def test_tracing_on_every_call_is_pointed_out():
    step = 0
    function = tg.jit(lambda x: x * step)
    with pytest.warns(UserWarning, match="'step' keeps changing"):  # noqa: PT031
        for step in range(40):
            assert function(ones()).item() == step


def test_methods_have_programs_for_each_instance():
    first, second = Layer(ones() * 2), Layer(ones() * 3)
    assert [layer(ones()).item() for layer in (first, second, first)] == [2, 3, 2]
    first.bias = 1
    assert (first(ones()).item(), Layer.__call__(first, ones()).item()) == (3, 3)
    assert first.update(ones()).item() == 3
    assert first.update.cache_size() == 1
    for clone in (copy.copy(second), copy.deepcopy(second), pickle.loads(pickle.dumps(second))):
        clone.w = ones() * 5
        assert (clone(ones()).item(), second(ones()).item()) == (5, 3)
    assert [Slotted(w).apply(ones()).item() for w in (2, 3)] == [2, 3]
    with raises("invalid_argument", "instance"):
        type("Wrong", (), {"step": tg.jit(lambda self, x: x, donate=[0])})().step(ones())


def test_a_method_does_not_keep_its_instance_alive():
    layer = Layer(ones())
    layer(ones())
    alive = weakref.ref(layer)
    del layer
    gc.collect()
    assert alive() is None


def test_arguments_that_only_look_alike_have_programs_of_their_own():
    class Mode(enum.Enum):
        A, B = 1, 2

        def __repr__(self):
            return "Mode"

    First, Second = (enum.IntEnum("Level", {"LOW": 1}) for _ in range(2))
    times = tg.jit(lambda x, mode: x * (mode.value + 10 * isinstance(mode, Second)))
    assert [times(ones(), mode).item() for mode in (Mode.A, Mode.B, First.LOW, Second.LOW)] == [1, 2, 1, 11]
    same = tg.jit(lambda tree: tree)
    assert [type(*same({key: ones()})) for key in (1, True, 1.0)] == [int, bool, float]


def test_a_wrapped_function_follows_its_captures():
    w = 2
    wrapped = tg.torch.wrap(lambda x: x * w)
    x = torch.ones(1, requires_grad=True)
    for w in (2, 3):
        y = wrapped(x)
        assert (y.item(), torch.autograd.grad(y, x)[0].item()) == (w, w)
    y, w = wrapped(x), 10
    with raises("invalid_argument", "'w' has changed since the forward pass"):
        y.backward()
    copies = tg.torch.wrap(lambda x: [x] * w)
    for w in (1, 2):
        assert len(copies(x)) == w


def test_a_class_method():
    class Scaled:
        w = 2

        @classmethod
        @tg.jit
        def apply(cls, x):
            return x * cls.w

    class Other(Scaled):
        pass

    assert Other.apply(ones()).item() == 2
    Other.w = 3
    assert (Scaled.apply(ones()).item(), Other.apply(ones()).item()) == (2, 3)

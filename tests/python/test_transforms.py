"""The transforms themselves: containers, options, composition, own derivatives, memory and errors."""

import copy
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tegula as tg
import tegula.lang as tl
from oracle import assert_close, assert_equal, cases, need_hardware, normal, raises

Layer = namedtuple("Layer", "weight bias")
VALUES = np.array([0.5, -1, 2])


@pytest.fixture
def x():
    return tg.asarray(VALUES, device="cpu")


def check(got, want):
    assert_close(got, want, tg.float64)


def cubes(x):
    return tg.sum(x**3)


def test_gradients_come_in_the_containers_of_their_arguments(x):
    def loss(model, name, scale, *, shift):
        return tg.sum(model["layers"][0].weight * model["layers"][0].bias * scale) + shift, {"name": name, "x": x}

    model = {"layers": [Layer(x, 2 * x)], "unused": x[:2], "kind": "dense", "head": None}
    (value, aux), (by_scale, by_model) = tg.value_and_grad(loss, (-1, 0), has_aux=True)(model, object, 3.0, shift=1)
    check(value, 32.5)
    assert aux["name"] is object
    assert_equal(by_scale, 10.5, tg.float32)
    check(by_model["layers"][0].weight, 6 * VALUES)
    check(by_model["layers"][0].bias, 3 * VALUES)
    assert_equal(by_model["unused"], np.zeros(2))
    assert (by_model["kind"], by_model["head"]) == ("dense", None)
    assert tg.grad(loss, 2, has_aux=True)(model, "a", 3.0, shift=1)[1]["name"] == "a"


def test_an_argument_is_told_from_the_same_tensor_elsewhere(x):
    check(tg.grad(lambda a: tg.sum(a * x))(x), VALUES)
    first, second = tg.grad(lambda a, b: tg.sum(a * b * b), (0, 1))(x, x)
    check(first, VALUES**2)
    check(second, 2 * VALUES**2)
    assert_equal(tg.grad(tg.sum)(tg.broadcast_to(x, (2, 3))), np.ones((2, 3)))
    assert tg.grad(lambda a: a * tg.grad(lambda b: a + b)(a))(1.0).item() == 1


def test_vjp_and_jvp_take_containers_and_aux(x):
    def function(pair):
        return {"product": pair[0] * pair[1], "first": pair[0], "order": tg.argsort(pair[0])}, "aux"

    result, pullback, aux = tg.vjp(function, [x, x + 1], has_aux=True)
    assert aux == "aux"
    for scale in (1, 2):
        ((first, second),) = pullback({"first": x * scale, "order": result["order"], "product": tg.ones_like(x)})
        check(first, VALUES + 1 + scale * VALUES)
        check(second, VALUES)
    _, tangent, aux = tg.jvp(function, ([x, x + 1],), ([x, tg.zeros_like(x)],), has_aux=True)
    check(tangent["product"], VALUES * (VALUES + 1))
    assert_equal(tangent["order"], np.zeros(3, np.int64))


def test_a_number_as_a_direction_keeps_its_digits():
    x = tg.asarray(1, tg.float64, "cpu")
    assert tg.jvp(tg.negative, (x,), (0.1,))[1].item() == -0.1
    assert tg.vjp(tg.negative, x)[1](0.1)[0].item() == -0.1


def test_casts_give_the_gradient_in_the_dtype_of_the_argument(x):
    gradient = tg.grad(lambda a: tg.sum(a.astype(tg.bfloat16) * 3 + a.astype(tg.int32)))(x)
    assert_equal(gradient, np.full(3, 3.0))


def test_a_gradient_goes_back_to_the_device_of_its_argument(x, device):
    gradient = tg.grad(lambda a: tg.sum(a.to_device(device)))(x.astype(tg.float32))
    assert gradient.device == x.device
    assert_equal(gradient, np.ones(3, np.float32))


def test_higher_derivatives(x):
    assert tg.grad(tg.grad(tg.grad(tg.sin)))(0.0).item() == -1
    basis = tg.eye(3, dtype=tg.float64, device="cpu")
    check(tg.vmap(lambda v: tg.jvp(tg.grad(cubes), (x,), (v,))[1])(basis), np.diag(6 * VALUES))
    check(tg.vmap(tg.vjp(tg.grad(cubes), x)[1])(basis)[0], np.diag(6 * VALUES))
    check(tg.grad(lambda a: tg.jvp(cubes, (a,), (x,))[1])(x), 6 * VALUES**2)


def test_jit_goes_inside_and_outside(x):
    inner = tg.jit(cubes)
    inner(x)
    for function in [tg.grad(inner), tg.jit(tg.grad(cubes)), tg.jit(tg.grad(inner)), tg.vmap(tg.jit(tg.grad(cubes)))]:
        check(function(x), 3 * VALUES**2)
    check(tg.jit(tg.vmap(inner))(x), VALUES**3)
    check(tg.grad(lambda a: tg.jit(lambda b: tg.sum(a * b))(x))(x), VALUES)
    by_number = tg.jit(tg.grad(lambda number, a: tg.sum(number * number * a)))
    assert [by_number(number, x).item() for number in (1.0, 2.0)] == [3, 6]


def test_stop_gradient(x):
    def straight_through(a):
        return tg.sum(a + tg.stop_gradient({"step": tg.round(a) - a})["step"])

    for function in [tg.grad(straight_through), tg.grad(lambda a: tg.sum(tg.vmap(straight_through)(a)))]:
        assert_equal(function(x), np.ones(3))
    check(tg.jvp(straight_through, (x,), (x,))[1], 1.5)
    assert tg.explain(tg.stop_gradient(x)).launches == 0


def test_computing_and_branching_on_values_keeps_the_gradient(x):
    def function(a):
        y = a * a
        tg.eval(y)
        assert "0.25" in repr(y)
        assert f"{y[2]:.1f}" == "4.0"
        assert tg.stop_gradient(y)[1].item() == 1
        return tg.sum(y * a) if y[0] < 1 else tg.sum(y)

    check(tg.grad(function)(x), 3 * VALUES**2)
    check(tg.grad(function)(tg.from_dlpack(VALUES.copy())), 3 * VALUES**2)
    check(tg.vmap(tg.grad(cubes))(tg.from_dlpack(VALUES.copy())), 3 * VALUES**2)


@cases("read", [float, np.asarray, np.from_dlpack, copy.deepcopy, tg.Tensor.item, tg.Tensor.tolist])
def test_a_value_does_not_leave_its_derivative_in_silence(x, read):
    with raises("invalid_argument", "would cut its derivative.*stop_gradient"):
        tg.grad(lambda a: read(tg.sum(a)))(x)
    assert tg.sum(x).item() == 1.5


def test_work_on_other_threads_is_followed(x):
    jitted = tg.jit(cubes)
    with ThreadPoolExecutor(3) as pool:
        check(tg.grad(lambda a: sum(pool.map(jitted, [a, a])))(x), 6 * VALUES**2)
        for gradient in pool.map(tg.grad(cubes), [x] * 6):
            check(gradient, 3 * VALUES**2)


def test_a_long_chain_needs_no_deep_stack(x):
    def chain(a):
        for _ in range(3000):
            a = a[::-1]
        return tg.sum(a * x)

    check(tg.grad(chain)(x), VALUES)


def test_vmap_axes():
    a, values = normal((2, 3, 4), tg.float64, "cpu")

    def function(tree, shared, *, named):
        return {"sum": tree["a"] + tree["b"] * shared.factor + named, "same": tree["b"], "spread": tree["b"]}

    shared = type("Anything", (), {"factor": 2})
    mapped = tg.vmap(function, ({"b": None, "a": 1}, None), {"sum": -1, "same": None, "spread": 0})
    result = mapped({"a": a, "b": a[0, 0]}, shared, named=a[1])
    check(result["sum"], (values + 2 * values[0, 0] + values[1]).transpose(0, 2, 1))
    check(result["same"], values[0, 0])
    check(result["spread"], np.tile(values[0, 0], (3, 1)))
    outer = tg.vmap(lambda u: tg.vmap(lambda v: u @ v)(a[1]))(a[0])
    check(outer, values[0] @ values[1].T)
    assert tg.vmap(lambda row: tg.sort(row)[:2])(a[0, :0]).shape == (0, 2)
    assert tg.explain(tg.vmap(lambda v: a[0] @ v)(a[1])).launches == 1


def test_vmap_over_random_keys():
    keys = [tg.random.key(seed, device="cpu") for seed in range(3)]
    drawn = tg.vmap(lambda key: tg.random.normal(key, (5,)))(tg.stack(keys))
    assert_equal(drawn, np.stack([tg.random.normal(key, (5,)).numpy() for key in keys]))


@tl.kernel
def exponentiate(x, y):
    y[0:4] = tl.exp(x[0:4])


def kernel_exp(x):
    return tg.launch(exponentiate, 1, x, tg.out(x.shape, x.dtype))[0]


own_exp = tg.custom_vjp(kernel_exp, lambda _, y, g: (g * y,))


def test_a_kernel_with_its_own_derivative(device):
    a, values = normal((2, 3), tg.float32, device)
    want = np.exp(values)
    assert_close(tg.jit(tg.grad(lambda b: tg.sum(own_exp(b))))(a[0]), want[0], tg.float32)
    assert_close(tg.grad(lambda b: tg.sum(tg.vmap(own_exp)(b)))(a), want, tg.float32)


def test_an_own_derivative_composes(x):
    slope = tg.grad(lambda a: tg.sum(own_exp(a)))
    check(tg.jvp(own_exp, (x,), (x,))[1], np.exp(VALUES) * VALUES)
    check(tg.grad(lambda a: tg.sum(slope(a)))(x), np.exp(VALUES))
    check(tg.vmap(slope)(tg.stack([x, -x])), np.exp([VALUES, -VALUES]))
    check(tg.vmap(lambda a: kernel_exp(a[::-2]))(tg.stack([x, -x])), np.exp([VALUES, -VALUES])[:, ::-2])
    check(tg.vmap(lambda a: kernel_exp(tg.broadcast_to(a, (2,))))(x), np.exp([VALUES, VALUES]).T)

    def derivative(arguments, _, cotangent):
        factor = arguments[1]
        return {"a": factor * cotangent[0], "b": None}, None

    scaled = tg.custom_vjp(lambda pair, _: (pair["a"] + pair["b"], pair["b"]), derivative)
    shared = tg.grad(lambda pair: tg.sum(tg.vmap(lambda b: scaled(pair | {"b": b}, 5)[0])(pair["b"])))
    gradients = shared({"a": x[0], "b": x})
    check(gradients["a"], 15)
    assert_equal(gradients["b"], np.zeros(3))


def escaped_from_vmap(x):
    kept = []
    tg.vmap(kept.append)(x)
    return kept[0]


def with_derivative(derivative):
    return tg.grad(lambda a: tg.sum(tg.custom_vjp(tg.sin, derivative)(a)))


MISTAKES = {
    "must give one float, not float64.3": lambda x: tg.grad(tg.sin)(x),
    "must give one float, not int64": lambda x: tg.grad(tg.argmax)(x),
    "use has_aux or vjp": lambda x: tg.grad(lambda a: (tg.sum(a), a))(x),
    "with has_aux the function must give a pair": lambda x: tg.grad(tg.sum, has_aux=True)(x),
    "cannot differentiate by int64": lambda _: tg.grad(tg.sin)(3),
    "no tensor to differentiate by": lambda x: tg.grad(lambda _: tg.sum(x))({}),
    "argnums is 1, but there are 1": lambda x: tg.grad(tg.sum, 1)(x),
    "repeats an argument": lambda x: tg.grad(tg.sum, (0, -1))(x),
    "shape .3. cannot have a cotangent of shape .2": lambda x: tg.vjp(tg.sin, x)[1](x[:2]),
    "cotangents must be tensors, not tuple": lambda x: tg.vjp(tg.sin, x)[1]((x,)),
    "tangents have a tuple of 2 where": lambda x: tg.jvp(tg.sin, (x,), (x, x)),
    "must be tuples": lambda x: tg.jvp(tg.sin, x, x),
    "mapped axes have extents 3 and 2": lambda x: tg.vmap(tg.add)(x, x[:2]),
    "in_axes: axis 1 is out of range": lambda x: tg.vmap(tg.sin, 1)(x),
    "in_axes has 2 entries for 1": lambda x: tg.vmap(tg.sin, (0, 0))(x),
    "no tensor has an axis": lambda x: tg.vmap(tg.sin, None)(x),
    "differs between examples": lambda x: tg.vmap(tg.sin, out_axes=None)(x),
    "more than 8 axes": lambda x: tg.vmap(lambda a: a.reshape((1,) * 8))(x),
    "nor has one that vmap maps": lambda x: tg.vmap(lambda a: a if a > 0 else -a)(x),
    "has no values to read": lambda x: (escaped_from_vmap(x) + x).numpy(),
    "has escaped": lambda x: tg.jit(lambda a: a + escaped_from_vmap(a))(x),
    "sin: the derivative's cotangents have one tensor": lambda x: with_derivative(lambda _, y, g: g)(x),
    "sin: the derivative must give a tuple": lambda x: with_derivative(lambda _, y, g: None)(x),
    "sin: a tensor of shape .3. cannot have": lambda x: with_derivative(lambda _, y, g: (g[0],))(x),
    "captures a tensor": lambda x: tg.grad(lambda a: tg.custom_vjp(lambda b: a @ b, lambda *_: (None,))(x))(x),
    "exponentiate: writing": lambda x: tg.vjp(lambda a: tg.launch(exponentiate, 1, a, tg.inout(np.zeros(3))), x),
}


@cases("pattern", MISTAKES)
def test_a_mistake_is_named(x, pattern):
    with raises("invalid_argument", pattern):
        MISTAKES[pattern](x)
    check(tg.jit(tg.grad(cubes))(x), 3 * VALUES**2)


def test_what_has_no_rule_is_named(x):
    with raises("unsupported", "exponentiate: has no derivative"):
        tg.grad(lambda a: tg.sum(kernel_exp(a)))(x)
    with raises("unsupported", "exponentiate: has no derivative"):
        tg.jvp(kernel_exp, (x,), (x,))
    check(tg.grad(lambda a: a @ kernel_exp(tg.stop_gradient(a)))(x), np.exp(VALUES))


def block(xp, layer, x):
    norm = tg.layer_norm(x, weight=layer["scale"]) if xp is tg else F.layer_norm(x, x.shape[-1:], layer["scale"])
    return x + (tg if xp is tg else F).gelu(norm @ layer["up"].T + layer["bias"]) @ layer["down"].T


def model_loss(xp, layers, x):
    for layer in layers:
        x = block(xp, layer, x)
    return xp.mean(xp.logsumexp(x, axis=-1))


def shapes_of_layer(width):
    return {"scale": (width,), "up": (4 * width, width), "bias": (4 * width,), "down": (width, 4 * width)}


def test_a_model_follows_pytorch(device):
    need_hardware(device)
    pairs = [{k: normal(shape, tg.float32, device, seed) for k, shape in shapes_of_layer(8).items()} for seed in (1, 2)]
    layers = [{name: ours for name, (ours, _) in layer.items()} for layer in pairs]
    theirs = [
        {name: torch.tensor(values, requires_grad=True) for name, (_, values) in layer.items()} for layer in pairs
    ]
    x, values = normal((2, 5, 8), tg.float32, device)
    model_loss(torch, theirs, torch.tensor(values)).backward()
    gradients = tg.jit(tg.grad(lambda *given: model_loss(tg, *given)))(layers, x)
    for ours, wanted in zip(gradients, theirs, strict=True):
        for name in ours:
            assert_close(ours[name], wanted[name].grad.numpy(), tg.float32)


def test_a_block_keeps_no_more_than_its_rules_need():
    """Its input, the norm's result, and what GELU takes and gives, all in halves."""
    rows, width = 1024, 64
    options = {"dtype": tg.bfloat16, "device": "cpu"}
    step = tg.jit(tg.grad(lambda *given: model_loss(tg, *given)))

    def explained(depth):
        layers = [{name: tg.ones(shape, **options) for name, shape in shapes_of_layer(width).items()}] * depth
        return step.explain(layers, tg.ones((rows, width), **options))

    two, three = explained(2), explained(3)
    assert three.arena_bytes - two.arena_bytes <= (1 + 1 + 4 + 4) * rows * width * 2
    assert three.launches - two.launches <= 15


def test_the_gradients_of_a_split_are_written_once(x):
    gradient = tg.grad(lambda a: sum(tg.sum(tg.sin(part)) for part in tg.split(a, 3)))(x)
    assert "add" not in tg.explain(gradient).graph
    check(gradient, np.cos(VALUES))

import numpy as np
import pytest
import torch

import tegula as tg
from oracle import assert_close, assert_equal, cases, need, need_hardware, normal, raises

SHAPES = {"w": (37, 20), "b": (20,)}
OPTIMIZERS = [
    ("AdamW", {"lr": 0.1, "betas": (0.8, 0.9999), "weight_decay": 0.3}),
    ("AdamW", {"lr": 0.1, "betas": (0.0, 0.0), "eps": 0.5, "weight_decay": 0}),
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.2}),
]


def draw(dtype, device, seed):
    pairs = {name: normal(shape, dtype, device, seed) for name, shape in SHAPES.items()}
    return {name: x for name, (x, _) in pairs.items()}, {name: torch.tensor(a) for name, (_, a) in pairs.items()}


@cases("dtype", [tg.float32, tg.float64])
@cases(("name", "options"), OPTIMIZERS)
def test_steps_as_pytorch_does(name, options, dtype, device):
    need(device, dtype)
    if dtype == tg.float64 or (name, options) not in (OPTIMIZERS[0], OPTIMIZERS[-1]):
        need_hardware(device)
    parameters, want = draw(dtype, device, 0)
    ours, theirs = getattr(tg.optim, name)(**options), getattr(torch.optim, name)(want.values(), **options)
    state = ours.init(parameters)
    update = tg.jit(ours.update, donate=[0, 2])
    for step in range(1, 7):
        gradients, slopes = draw(dtype, device, step)
        for key in want:
            want[key].grad = slopes[key]
        theirs.param_groups[0]["lr"] = 0.1 / step
        theirs.step()
        parameters, state = update(parameters, dict(reversed(gradients.items())), state, lr=0.1 / step)
    for key in want:
        assert_close(parameters[key], want[key], dtype)
    assert_equal(state.step, 6, tg.int32)
    assert update.cache_size() == 1


def test_without_jit_the_old_values_stay():
    parameters, want = draw(tg.float32, "cpu", 0)
    optimizer = tg.optim.SGD(0.5, momentum=0.5)
    tree = [parameters, None]
    first, state = optimizer.update(tree, tree, optimizer.init(tree))
    second, state = optimizer.update(first, tree, state)
    for got, factor in [(second, -0.25), (first, 0.5), (tree, 1)]:
        assert_close(got[0]["w"], want["w"] * factor, tg.float32)


def test_a_step_can_be_differentiated_and_batched():
    x, a = normal((5,), tg.float32, "cpu")
    optimizer = tg.optim.SGD(momentum=0.5)

    def loss_after_a_step(lr):
        return tg.sum(optimizer.update(x, x, optimizer.init(x), lr=lr)[0] ** 2)

    rates = np.array([0.25, 0.5], np.float32)
    got = tg.vmap(tg.grad(loss_after_a_step))(tg.asarray(rates, device="cpu"))
    assert_close(got, 2 * (rates - 1) * (a @ a), tg.float32)


def test_halves_keep_their_moments_in_float32():
    x, a = normal((50,), tg.bfloat16, "cpu")
    optimizer = tg.optim.AdamW(0.25, weight_decay=0)
    moved, state = optimizer.update(x, x, optimizer.init(x))
    assert_close(moved, a - 0.25 * np.sign(a), tg.bfloat16)
    assert_close(state.moments[1], 0.001 * a * a, tg.float32)


@cases(("name", "options", "moments"), [("AdamW", {}, 2), ("SGD", {}, 0), ("SGD", {"momentum": 0.9}, 1)])
def test_a_step_is_one_launch_in_place(name, options, moments):
    # There is room for a parameter of 1 MiB, its moments and its gradient, and for no second copy of any.
    device = tg.device("cpu", memory_limit=int((moments + 2.5) * 2**20))
    optimizer = getattr(tg.optim, name)(**options)
    x = tg.ones((16, 512), device=device)
    step = tg.jit(lambda w, state, x: optimizer.update(w, x.T @ (x @ w), state), donate=[0, 1])
    w = tg.ones((512, 512), device=device)
    state = optimizer.init(w)
    [update] = [launch for launch in step.explain(w, state, x).graph.split("launch") if "update(" in launch]
    assert "matmul" not in update
    assert "subtract" in update

    def addresses():
        return [np.from_dlpack(each).ctypes.data for each in (w, *state.moments)]

    w, state = step(w, state, x)
    first = addresses()
    for _ in range(3):
        w, state = step(w, state, x)
        assert addresses() == first


@cases("max_norm", [1.0, 1000.0])
def test_clip_grad_norm(max_norm, device):
    gradients, slopes = draw(tg.float32, device, 0)
    for slope in slopes.values():
        slope.grad = slope.clone()
    norm = torch.nn.utils.clip_grad_norm_(slopes.values(), max_norm)
    clipped, got = tg.jit(tg.optim.clip_grad_norm)(gradients, max_norm)
    assert_close(got, norm, tg.float32)
    for name in slopes:
        assert_close(clipped[name], slopes[name].grad, tg.float32)


def test_the_norm_of_halves_does_not_overflow():
    clipped, norm = tg.optim.clip_grad_norm(tg.full((16,), 30000, dtype=tg.float16, device="cpu"), 2)
    assert_close(norm, 120000, tg.float32)
    assert_close(clipped, [0.5] * 16, tg.float16)


def test_a_state_in_the_wrong_place_is_named():
    model, optimizer = {"w": tg.ones(2, device="cpu")}, tg.optim.AdamW()
    with raises("invalid_argument", "AdamW: the third argument must be the state .* not dict"):
        optimizer.update(model, optimizer.init(model), model)


def test_tree_map():
    x = tg.ones(2, device="cpu")
    mapped = tg.tree_map(tg.subtract, {"a": [x, "kept"], "b": x * 5}, {"b": x, "a": (x * 3, "other")})
    assert (mapped["a"][0].tolist(), mapped["a"][1], mapped["b"].tolist()) == ([-2, -2], "kept", [4, 4])
    with raises("invalid_argument", "tree_map: the trees differ at 'a': one has 1 items, and another 2 items"):
        tg.tree_map(tg.add, {"a": [x]}, {"a": [x, x]})


@cases(
    ("name", "options", "words"),
    [
        ("SGD", {"lr": -1}, "lr must be at least 0"),
        ("SGD", {"momentum": -1}, "momentum must"),
        ("SGD", {"nesterov": True}, "nesterov needs"),
        ("AdamW", {"betas": (0.9, 1)}, "betas"),
        ("AdamW", {"eps": float("nan")}, "eps must"),
        ("AdamW", {"weight_decay": -1}, "weight_decay must"),
    ],
)
def test_bad_options_are_refused(name, options, words):
    with raises("invalid_argument", f"{name}: .*{words}"):
        getattr(tg.optim, name)(**options)


def test_what_does_not_match_is_refused():
    x, y = tg.ones(2, device="cpu"), tg.ones(3, device="cpu")
    adamw = tg.optim.AdamW()
    state = adamw.init({"x": x})
    for action, words in [
        (lambda: adamw.init([]), "no parameters"),
        (lambda: adamw.init({"n": tg.arange(2, device="cpu")}), "'n' must be floating, not int64"),
        (lambda: adamw.init({"n": np.ones(2)}), "'n' is a ndarray"),
        (lambda: adamw.update({"x": x}, {"y": x}, state), r"keys \['x'\], and another the keys \['y'\]"),
        (lambda: adamw.update({"x": x}, {"x": y}, state), r"'x' is float32\[2\], but its gradient is float32\[3\]"),
        (lambda: adamw.update({"x": y}, {"x": y}, state), r"a moment of 'x' is float32\[2\]"),
        (lambda: adamw.update(x, x, tg.optim.SGD().init(x)), "0 moments, not 2"),
        (lambda: adamw.update({"x": x}, {"x": x}, state, lr=x), "lr must be one number"),
        (lambda: tg.optim.clip_grad_norm(x, -1), "max_norm must be at least 0"),
    ]:
        with pytest.raises(tg.Error, match=words):
            action()

"""What an export writes and what it refuses. No browser is needed."""

import collections
import json
import resource
import signal

import numpy as np
import pytest

import tegula as tg
import tegula.lang as tl

X = tg.zeros((2, 3), device="cpu")


def plan(folder):
    return json.loads((folder / "plan.json").read_text())


def names(folder):
    return [[port["name"] for port in plan(folder)[side]] for side in ("inputs", "outputs")]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def export_scaled(folder, factor=2, size=3):
    w = tg.asarray(np.full((2, size), factor, np.float32), device="cpu")
    tg.export_web(folder, lambda x: x * w, tg.zeros((2, size), device="cpu"))


def test_names_follow_the_arguments_and_the_results(site):
    pair = collections.namedtuple("pair", "low high")

    def layer(x, layers, mode, *rest, scale):
        assert mode == "fast"
        return {"y": x * layers[0]["w"] * scale, "bounds": pair(rest[0], x), "none": None}

    tg.export_web(site, layer, X, [{"w": X}], "fast", X, scale=2)
    assert names(site) == [["layers.0.w", "rest.0", "scale", "x"], ["bounds.high", "bounds.low", "y"]]
    tg.export_web(site, tg.jit(tg.exp), X)
    assert names(site) == [["args.0"], ["output"]]
    with pytest.raises(tg.Error, match=r"two outputs are named 'a\.0'"):
        tg.export_web(site, lambda x: {"a": [x], "a.0": x}, X)


def test_only_the_weights_that_are_used_are_written(site):
    table = tg.asarray(np.arange(1000, dtype=np.float32), device="cpu")
    tg.export_web(site, lambda x: x + table[501:504], tg.asarray(np.float32([7, 8, 9]), device="cpu"))
    (weights,) = site.glob("weights-*")
    assert np.fromfile(weights, np.float32).tolist() == [500, 501, 502, 503]


def test_every_device_gives_the_same_export(tmp_path):
    for device in tg.devices():
        w = tg.asarray(np.ones((16, 16, 3), np.float32), device=device)
        tg.export_web(tmp_path / device.name, lambda x, w=w: tg.conv1d(x, w), tg.zeros((1, 16, 600), device=device))
    assert all(contents(folder) == contents(tmp_path / "cpu") for folder in tmp_path.iterdir())


@tl.kernel
def chatty(x, y):
    print(x[0, 0])
    y[0] = x[0, 0]


@tl.kernel
def wide_count(y):
    tl.atomic_add(y[0], 1)


@tl.kernel
def crowded(a, b, c, d, e, f, g, y):
    y[0] = sum(x[0] for x in (a, b, c, d, e, f, g))


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (lambda x: tg.launch(crowded, 1, *(x[0] + i for i in range(7)), tg.out(1, tg.float32)), X, "'crowded' take 8"),
        (lambda x: x, X.astype(tg.float64), r"the input 'x' is float64\[2, 3\], and browsers have no float64"),
        (lambda x: {"y": x.astype(tg.float64)}, X, "the output 'y' is float64"),
        (lambda x: tg.sum(x.astype(tg.float64)).astype(tg.float32), X, "kernel '.*sum.*' uses float64"),
        (lambda x: tg.cond(x[0, 0] > 0, tg.sin, tg.cos, x), X, "cond cannot be part of"),
        (lambda x: tg.nonzero(x), X, "depends on the values of its inputs"),
        (lambda x: tg.launch(chatty, 1, x, tg.out(1, tg.float32)), X, "kernel 'chatty' calls print"),
        (lambda x: tg.launch(wide_count, 1, tg.out(1, tg.int64, 0), device="cpu"), X, "int64"),
        (lambda x: x[0], tg.zeros(65 << 20, device="cpu"), "the input 'x' .* 256 MiB"),
        (lambda x: tg.cumsum(tg.broadcast_to(x[0, 0], 65 << 20))[-1], X, r"kernel '.*cumsum.*' uses float32.* 256 MiB"),
    ],
)
def test_what_a_browser_cannot_run_is_refused(tmp_path, function, x, message):
    with pytest.raises(tg.Error, match=message) as caught:
        tg.export_web(tmp_path / "site", function, x)
    assert (caught.value.code, list(tmp_path.iterdir())) == (tg.ErrorCode.unsupported, [])


@pytest.mark.parametrize(
    ("node", "message"),
    [("NonZero", "NonZero node 'culprit': .* depends on the values"), ("RandomNormalLike", "'culprit': .* no seed")],
)
def test_a_node_is_refused_by_name(site, save_model, node, message):
    path = save_model(f"(float[3] x) => (float y) {{ [culprit] z = {node}(x) y = Cast<to = 1>(z) }}")
    with pytest.raises(tg.Error, match=message) as caught:
        tg.export_web(site, tg.onnx.load(path, device="cpu"), x=np.zeros(3, np.float32))
    assert caught.value.code == tg.ErrorCode.unsupported


def test_an_export_replaces_the_last_and_leaves_the_rest(site, tmp_path):
    theirs = {"notes.txt": b"mine", "weights-9.00000000.bin": b"mine too"}
    for name, data in theirs.items():
        (site / name).write_bytes(data)
    export_scaled(site)
    (edited,) = site.glob("kernel-*")
    edited.write_bytes(theirs.setdefault(edited.name, b"// tuned by hand"))
    export_scaled(site, 5, 64)
    export_scaled(tmp_path / "new" / "földer 1", 5, 64)
    assert contents(site) == contents(tmp_path / "new" / "földer 1") | theirs


@pytest.mark.parametrize(
    ("exported", "name", "message"),
    [
        (False, "index.html", "no export wrote"),
        (False, "plan.json", "is not the plan of an export"),
        (True, "page.js", "has changed since it was exported"),
    ],
)
def test_a_file_in_the_way_stops_everything(site, exported, name, message):
    if exported:
        export_scaled(site)
    (site / name).write_text('{"my": "own"}')
    before = contents(site)
    with pytest.raises(tg.Error, match=f"will not replace .*{name}, which {message}"):
        export_scaled(site, 5)
    assert contents(site) == before


def test_links_and_plans_lead_to_no_file_outside(tmp_path):
    site = tmp_path / "site"
    export_scaled(site)
    outside = tmp_path / "outside.js"
    outside.write_bytes((site / "page.js").read_bytes())
    (site / "plan.json").write_text((site / "plan.json").read_text().replace('"page.js"', '"../outside.js"'))
    export_scaled(site)
    (site / "index.html").unlink()
    (site / "index.html").symlink_to(tmp_path / "absent")
    with pytest.raises(tg.Error, match=r"will not replace .*index\.html"):
        export_scaled(site)
    with pytest.raises(tg.Error, match=r"cannot create .*outside\.js"):
        export_scaled(outside)
    assert contents(tmp_path) == {"outside.js": (site / "page.js").read_bytes()}


def test_a_write_that_fails_leaves_the_last_export(site):
    export_scaled(site)
    before, limits = contents(site), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    small, large = (tg.asarray(np.ones(size, np.float32), device="cpu") for size in (4, 16 << 20))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(tg.Error, match="cannot write"):
            tg.export_web(site, lambda x: (x + small[:3], tg.sum(large)), X)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(site) == before


def test_the_command(command, save_model, tmp_path):
    save_model("(float[n, 3] x, float[n, 1] w, float[3] b) => (float[n, 3] y) { z = Mul(x, w) y = Add(z, b) }")

    def export(*arguments, status=0):
        return command("tegula", "export", "model.onnx", "--web", "site", *arguments, status=status)

    assert export("--shape", "x=5,3")[0] == "input  b: float32[3]\ninput  w: float32[5, 1]\ninput  x: float32[5, 3]\n"
    np.save(tmp_path / "w.npy", np.zeros((7, 1), np.float32))
    export("--input", "w=w.npy")
    assert plan(tmp_path / "site")["outputs"][0]["shape"] == [7, 3]

    assert "--shape for the input x: float32[n, 3]" in export(status=1)[1]
    assert "there is no input 'X'" in export("--shape", "X=5,3", status=1)[1]
    assert "'x' is float32[5, 4]" in export("--shape", "x=5,4", status=1)[1]
    for shape in ["x", "x=5x3", "x=-1,3", "x=5,", "x=,3"]:
        assert "is not like NAME=1,128" in export("--shape", shape, status=2)[1]
    assert "takes an .onnx file" in command("tegula", "export", "some/model", "--web", "site", status=1)[1]
    command("tegula", "export", "model.onnx", status=2)


@pytest.mark.parametrize(
    "factor", [lambda a, n: 1 - a**n, lambda a, n: (a + 1e9) - 1e9, lambda a, n: a - 0.1, lambda a, n: 10**n / 7]
)
def test_arithmetic_among_numbers_that_could_lose_digits_is_refused(site, factor):
    with pytest.raises(tg.Error, match="among number arguments could lose digits"):
        tg.export_web(site, tg.jit(lambda x, a, n: x * factor(a, n)), X, 0.999, 3)
    tg.export_web(site, lambda x, a, n: x * factor(a, n), X, *(tg.asarray(v, device="cpu") for v in (0.999, 3)))
    assert names(site) == [["a", "n", "x"], ["output"]]

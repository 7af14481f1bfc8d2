"""`torch.compile(backend="tegula")` and `tg.torch.load`, against PyTorch in float64."""

import copy
import os
import runpy
import subprocess
import sys
import tomllib

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint

import tegula as tg
import tegula.torch
import torch_ranks
from manual import ROOT
from oracle import cases, need_hardware, raises

MODELS = runpy.run_path(str(ROOT / "bench" / "torch_models.py"))["MODELS"]
slow = pytest.mark.skipif(not os.environ.get("TEGULA_SLOW_TESTS"), reason="it needs TEGULA_SLOW_TESTS=1")


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function, device=None, **options):
    return torch.compile(function, backend="tegula", fullgraph=True, options=device and {"device": device}, **options)


def home_of(device):
    """Where a model lies to run on `device`."""
    return device.name if device.name.startswith("cuda") and torch.cuda.is_available() else "cpu"


def in_float64(tree):
    return tree_map_only(torch.Tensor, lambda x: x.detach().cpu().double() if x.is_floating_point() else x.cpu(), tree)


def assert_near(got, want, tolerance=1e-4):
    """Each tensor, by its norm. One that should be zero, as a bias's gradient before a norm, goes by the largest."""
    got, want = ([x.double() for x in tree_leaves(in_float64(tree)) if x is not None] for tree in (got, want))
    floor = max(x.norm() for x in want) * 1e-2
    for i, (a, b) in enumerate(zip(got, want, strict=True)):
        assert a.shape == b.shape
        assert (a - b).norm() <= tolerance * max(b.norm(), floor), f"tensor {i} of shape {tuple(a.shape)}"


def step(model, inputs):
    results = dict(model(**inputs))
    results["loss"].backward()
    return results, [x.grad for x in model.parameters()], list(model.buffers())


@cases("name", MODELS)
def test_models_match_eager(name, device):
    need_hardware(device)
    model, inputs = MODELS[name](True)
    oracle, home = copy.deepcopy(model).double(), home_of(device)
    ours, moved = compiled(model.to(home), device), {key: x.to(home) for key, x in inputs.items()}
    for got, want in zip(step(ours, moved), step(oracle, in_float64(inputs)), strict=True):
        if want:
            assert_near(got, want)
    if os.environ.get("TEGULA_SLOW_TESTS"):
        with torch.no_grad():
            assert_near(dict(ours.eval()(**moved)), dict(oracle.eval()(**in_float64(inputs))))


def arithmetic(x, y):
    n = (x * 4).long()
    return [
        *(x.add(y, alpha=2), 1 - x, x**3, 2**x, x.clamp(-0.5, 0.5), F.gelu(x), F.leaky_relu(x), F.elu(y), x.sign()),
        *(n.div(3, rounding_mode="trunc"), n // 3, n % 3, n / 2, n > x, (n & 5) << 1, torch.where(x > y, x, 0)),
    ]


def reductions(x, y):
    return [
        *(x.sum(), x.mean((0, 2)), x.var(1), x.amax(-1), *x.min(1), x.cumsum(1), x.softmax(0), x.norm(dim=1)),
        *(*x.sort(-1, descending=True), *x.topk(2, 1), (x > 1).any(0), torch.baddbmm(y[..., :3], x, y.mT, beta=2)),
    ]


def indexing(x, y):
    i, j = torch.tensor([[2, 0], [-1, 2]], device=x.device), torch.tensor([1, 3], device=x.device)
    written = x.clone()
    written[:, 1, ::2] = y[:, 0, :2]
    written[written > 1] = 0.5
    return [
        *(x.masked_scatter(y[0] > 0, y), F.pad(x, (2, 1), "replicate")),
        *(x[:, i, j], x[j % 2, :, j], x.gather(2, i.abs()[None]), x.index_add(2, j, y[..., :2]), written),
        *(F.pad(x, (1, -1, 0, 2)), x.roll(1, 2), x.diagonal(1, 1, 2) * 2, x.unfold(2, 2, 2) * 2, x.repeat(2, 1, 1)),
        *(
            x.scatter_add(1, i.abs()[None], y[:1, :2, :2]),
            F.embedding(j, y[0].T, padding_idx=1),
            torch.stack(x.unbind(1)).tril(),
        ),
    ]


def attention_and_losses(x, y):
    labels = torch.tensor([[0, 2, -100, 1]] * 2, device=x.device)
    return [
        F.scaled_dot_product_attention(x[:, :2], y, x, is_causal=True),
        F.scaled_dot_product_attention(x[None], y[None, :1], x[None, :1], y[0, :, :3], scale=0.3, enable_gqa=True),
        *(F.rms_norm(x, (3, 4), y[0]), F.layer_norm(x, (4,), None, y[0, 0]), F.instance_norm(x)),
        F.cross_entropy(x, labels, reduction="none"),
        F.cross_entropy(x, labels, y[0, :, 0].detach().abs(), label_smoothing=0.1),
        F.cross_entropy(x, y.softmax(1)),
    ]


def images(x, y):
    return [
        *(F.avg_pool2d(x, 2, 1, 1), F.adaptive_avg_pool2d(x, (2, 3)), F.adaptive_max_pool2d(x, 2), F.max_pool1d(x, 2)),
        *(
            F.interpolate(x[None], (5, 3), mode="bicubic"),
            F.interpolate(x, scale_factor=1.7),
            F.conv1d(x, y, padding=1),
        ),
        F.conv3d(x[None, None], y[:, None, :2, None, :2]),
    ]


@cases("function", [arithmetic, indexing, attention_and_losses, reductions, images])
def test_operators_and_their_derivatives(function, place):
    def run(function, inputs):
        results = function(*(x.requires_grad_() for x in inputs))
        floats = [x for x in results if x.requires_grad]
        weights = [torch.arange(x.numel()).cos().view(x.shape).to(x) for x in floats]
        return *results, *torch.autograd.grad(floats, inputs, weights)

    inputs = [torch.randn(2, 3, 4).to(place) for _ in range(2)]
    got = run(compiled(function), inputs)
    assert_close(in_float64(got), in_float64(run(function, in_float64(inputs))), rtol=1e-4, atol=1e-4)


def test_the_fast_paths_of_pytorchs_transformer_layers(place):
    first = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    second = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True, norm_first=True)
    layers = nn.ModuleList([first, second]).eval()

    def function(x, padding):
        y = second(first(x, src_key_padding_mask=padding), torch.ones(5, 5, dtype=torch.bool, device=x.device).triu(1))
        return y, *first.self_attn(y, y, y, padding)

    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        layers.to(place)
        got = compiled(function)(x.to(place), padding.to(place))
    layers.to("cpu", torch.float64)
    assert_near(got, function(x.double(), padding))


def test_the_backward_pass_does_not_attend_again():
    q = torch.randn(1, 2, 8, 16, requires_grad=True)
    loss = compiled(lambda q: F.scaled_dot_product_attention(q, q, q).sum())(q)
    names = [launch.name for launch in tg.profile(loss.backward).launches]
    assert "attention_key_gradient" in names
    assert "attention" not in names


def test_writes_views_and_strides(place):
    def function(x, total):
        total[1:].add_(x.sum(0)[1:])
        y = (x * 2).T
        return x[0], y, y[1], x.T + 1

    x = torch.randn(3, 4, device=place)
    ours, theirs = torch.ones(2, 4, device=place)
    got, want = compiled(function)(x, ours), function(x, theirs)
    assert_close((got, ours), (want, theirs), check_stride=True)
    assert (got[0].data_ptr(), got[2].data_ptr()) == (x.data_ptr(), got[1][1].data_ptr())


def test_one_graph_serves_all_shapes_and_numbers(place):
    def function(x, gain):
        y = F.layer_norm(x, (4,)).flatten()[: x.shape[0] + 1] * gain
        return (y / x.shape[0]).view(1, -1)

    ours = compiled(function, dynamic=True)
    for rows, gain in [(3, 0.5), (5, 0.25), (9, 2.0)]:
        x = torch.randn(rows, 4, device=place, requires_grad=True)
        with torch.compiler.set_stance("default" if rows == 3 else "fail_on_recompile"):
            got, want = ours(x, gain), function(x, gain)
        assert_close(*((y, torch.autograd.grad(y.sum(), x)) for y in (got, want)))


def test_autocast(place):
    model = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 16)).to(place)

    def function(x):
        y = model(x)
        return y, F.scaled_dot_product_attention(x, y, y), F.cross_entropy(y[0, 0], torch.arange(8, device=place))

    def run(function):
        with torch.autocast(torch.device(place).type, torch.bfloat16):
            results = function(x)
        return *results, *torch.autograd.grad(sum(y.float().square().sum() for y in results), [*model.parameters()])

    x = torch.randn(1, 2, 8, 16, device=place)
    got, want = run(compiled(function)), run(function)
    assert [y.dtype for y in got] == [y.dtype for y in want]
    assert_near(got, want, 2e-2)


def test_dropout_follows_the_seed_even_under_checkpointing(place):
    def function(x):
        return checkpoint(lambda x: F.dropout(x, 0.25).square(), x, use_reentrant=False), F.dropout(x, 0.25)

    ours, x = compiled(function), torch.ones(4096, device=place, requires_grad=True)
    torch.manual_seed(1)
    (first, beside), (second, _) = ours(x), ours(x)
    torch.manual_seed(1)
    assert torch.equal(ours(x)[0], first)
    for other in (second, beside):
        assert ((first > 0) & (other > 0)).float().mean().item() == pytest.approx(0.75**2, abs=0.04)
    assert_close(first.unique().tolist(), [0.0, 16 / 9], rtol=1e-6, atol=0)
    assert_close(torch.autograd.grad(first.sum(), x)[0], 2 * first)


def test_branches_and_wrapped_functions_are_part_of_the_program(place):
    gated = tg.torch.wrap(lambda x: tg.tanh(x @ x))
    ours = compiled(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (gated(x),)))
    for sign, function in [(1, torch.sin), (-1, torch.cos)]:
        x = (torch.rand(3, 3, device=place) * sign).requires_grad_()
        assert_close(*((y, torch.autograd.grad(y.sum(), x)) for y in (ours(x), function((x @ x).tanh()))))


def test_weights_are_uploaded_once_and_again_when_they_change(device, monkeypatch):
    if device.name == "cpu":
        pytest.skip("it shares the model's memory")
    uploads, asarray = [], tegula.torch._resident.asarray
    monkeypatch.setattr(
        tegula.torch._resident, "asarray", lambda x, device: uploads.append(x.numel()) or asarray(x, device=device)
    )
    model, x = nn.Linear(5, 3), torch.randn(2, 5, requires_grad=True)
    bias = model.bias.detach().numpy()
    ours = compiled(model, device)
    changes = [
        (lambda: None, [3, 10, 15]),
        (lambda: None, [10]),
        (torch.optim.SGD(model.parameters(), 0.1, fused=True).step, [3, 10, 15]),
        (lambda: model.weight.data.mul_(2), [10, 15]),
        (lambda: bias.put([0, 1], bias[[1, 0]]), [3, 10]),
    ]
    for change, sizes in changes:
        change()
        uploads.clear()
        y = ours(x)
        assert sorted(uploads) == sizes
        assert_close(y, model(x))
        x.grad = None
        y.sum().backward()
        assert 15 not in uploads[len(sizes) :]
        assert_close(x.grad, model.weight.sum(0).expand(2, 5))


def test_writes_through_an_earlier_export_are_seen(device):
    if device.name == "cpu":
        pytest.skip("it shares the model's memory")
    model, x = nn.Linear(5, 3), torch.randn(2, 5)
    exports = [torch.from_dlpack(model.weight.detach()), torch.from_dlpack(model.bias.requires_grad_(False))]
    ours = compiled(model, device)
    for export in exports:
        ours(x)
        export.mul_(2)
        assert_close(ours(x), model(x))


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_keeps_its_digits_far_from_zero(training):
    model, x, g = nn.BatchNorm1d(4).train(training), torch.randn(2, 4, 50) + 1e5, torch.randn(2, 4, 50)
    nn.init.normal_(model.weight)
    exact = copy.deepcopy(model).double()

    def results(layer, x):
        y = layer(x.requires_grad_())
        return y, *torch.autograd.grad(y, [x, *layer.parameters()], g.to(y.dtype))

    for want, got in zip(results(exact, x.double()), results(compiled(model), x), strict=True):
        assert_near(got, want, 1e-5)


def test_refusals():
    x = torch.rand(3, 3, requires_grad=True)
    with pytest.raises(
        BackendCompilerFailed, match=r"not support aten\.digamma\.default, aten\.i0\.default, aten\.lgamma"
    ):
        compiled(lambda x: x.lgamma() + x.detach().i0())(x)
    with pytest.raises(BackendCompilerFailed, match="max-autotune"):
        compiled(lambda x: x + 1, mode="max-autotune")(x)
    with raises("unsupported", "max_pool2d_with_indices.*result 1"):
        compiled(lambda x: F.max_pool2d(x, 2, return_indices=True))(x.detach()[None])
    with raises("out_of_range", "take"):
        compiled(F.embedding)(torch.tensor([-1]), x.detach())


def test_an_exported_program_is_an_ordinary_function(tmp_path):
    model, inputs = MODELS["unet"](True)
    batch = {0: torch.export.Dim("batch", max=8)}
    exported = torch.export.export(model, (), inputs, dynamic_shapes=dict.fromkeys(inputs, batch))
    loaded = tg.torch.load(exported, device="cpu")
    inputs = {name: torch.randn(3, 3, 8, 8) for name in inputs}
    ours = {name: tg.asarray(x, device="cpu") for name, x in inputs.items()}
    want, gradients, _ = step(model.double(), in_float64(inputs))
    assert_near(torch.from_dlpack(tg.jit(loaded)(**ours)["sample"]), want["sample"])
    slopes = tg.jit(tg.grad(lambda weights, inputs: loaded.apply(weights, **inputs)["loss"]))(loaded.parameters(), ours)
    assert_near([torch.from_dlpack(slopes[name]) for name, _ in model.named_parameters()], gradients)
    tg.export_web(tmp_path / "web", loaded, **ours)
    assert (tmp_path / "web" / "index.html").exists()
    with raises("invalid_argument", r"noise must be a tensor of float32\[\w+, 3, 8, 8\], not float32\[2, 3, 8, 8\]"):
        loaded(images=ours["images"], noise=ours["noise"][:2])
    with raises("unsupported", "cannot change.*running_mean"):
        tg.torch.load(torch.export.export(nn.BatchNorm1d(2), (torch.randn(3, 2),)))


def test_an_exported_programs_derivatives_are_pytorchs():
    class Model(nn.Module):
        def forward(self, x, ids):
            with torch.no_grad():
                fixed = x * 5
            return (x * x.detach() + fixed).sum() + F.embedding(ids, x, padding_idx=2, scale_grad_by_freq=True).sum()

    inputs = torch.randn(3, 2, requires_grad=True), torch.tensor([0, 0, 1, 2])
    loaded = tg.torch.load(torch.export.export(Model(), inputs), device="cpu")
    got = tg.grad(loaded)(*(tg.asarray(x.detach(), device="cpu") for x in inputs))
    assert_close(torch.from_dlpack(got), torch.autograd.grad(Model()(*inputs), inputs[0])[0])


@slow
@cases("name", MODELS)
def test_exported_models_match_eager(name):
    model, inputs = MODELS[name](True)
    loaded = tg.torch.load(torch.export.export(model.eval(), (), inputs), device="cpu")
    got = tg.jit(loaded)(**{name: tg.asarray(x, device="cpu") for name, x in inputs.items()})
    assert_near(tg.tree_map(torch.from_dlpack, got), dict(model.double()(**in_float64(inputs))))


def test_two_processes_learn_what_one_does(tmp_path):
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *loopback, torch_ranks.__file__]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [*command, tmp_path / "two.pt"], env=environment, capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == 0, done.stderr
    alone = torch_ranks.train(torch_ranks.network())
    assert_close(torch.load(tmp_path / "two.pt"), {"ddp": alone, "fsdp": alone}, rtol=1e-5, atol=1e-6)


def test_the_entry_point_needs_no_import(tmp_path):
    [(group, points)] = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"].items()
    (installed := tmp_path / "tegula-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: tegula\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\ntegula = {points['tegula']}\n")
    script = "import torch; assert torch.compile(lambda x: x + 1, backend='tegula')(torch.ones(1)) == 2"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_the_lora_example_makes_an_adapter_that_we_can_run(tmp_path, capsys):
    from peft import AutoPeftModelForCausalLM

    from llm import tiny_models

    base, adapter = tmp_path / "base", tmp_path / "adapter"
    tiny_models.build(*tiny_models.MODELS["llama3"]).save_pretrained(base)
    tiny_models.save_tokenizer(base)
    runpy.run_path(str(ROOT / "examples" / "finetune_lora.py"))["main"](str(adapter), str(base), "8")
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines() if line.startswith("step")]
    assert losses == sorted(set(losses), reverse=True)
    ids = torch.arange(3, 12)[None]
    want = AutoPeftModelForCausalLM.from_pretrained(adapter)(ids).logits
    got = tg.llm.load(base, adapter=adapter, device="cpu")(tg.asarray(ids, device="cpu"))
    assert_near(torch.from_dlpack(got), want)


def test_the_benchmark(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "bench")
    monkeypatch.setattr(sys, "argv", ["torch_compile.py", "unet", "--tiny", "--device=cpu", "--peer=aot_eager"])
    runpy.run_path(str(ROOT / "bench" / "torch_compile.py"), run_name="__main__")
    rows = [line.split("|")[1].strip() for line in capsys.readouterr().out.splitlines()[2:]]
    assert rows == ["unet, inference", "Geometric mean, inference", "unet, training", "Geometric mean, training"]

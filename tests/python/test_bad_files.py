"""Files that lie, that are something else, or that ask for more than any model does."""

import json
import struct
import time
import zipfile

import numpy as np
import onnx
import onnx.parser
import pytest

import gguf_files
import tegula as tg
from tokenizer_files import save, settings_of

OPSETS = 'opset_import: ["": 18, "own": 1]'
QUESTION = [{"role": "user", "content": "What is a tegula?"}]


def assert_refused(read, path, cause):
    start = time.process_time()
    with pytest.raises(tg.Error, match=cause) as caught:
        read(path)
    assert str(path) in str(caught.value)
    assert time.process_time() - start < 10  # Within a second, when optimised and idle.


def load(path):
    return tg.load(path, device="cpu")


def load_onnx(path):
    return tg.onnx.load(path, device="cpu")


def parse(text):
    return onnx.parser.parse_model(f"<ir_version: 10, {OPSETS}> {text}")


def function(signature, body):
    return f'<domain: "own", {OPSETS}> {signature} {{ {body} }}\n'


READERS = {
    "model.safetensors": load,
    "model.gguf": load,
    "x.npy": load,
    "x.npz": load,
    "model.onnx": load_onnx,
    "tokenizer.json": tg.llm.Tokenizer,
    "config.json": lambda path: tg.llm.load(path.parent, device="cpu"),
}
IMPOSTORS = {
    "is empty": b"",
    "Git LFS pointer": b"\xef\xbb\xbfversion https://git-lfs.github.com/spec/v1\r\noid sha256:00\r\nsize 9\r\n",
    "HTML page": b"\n<!DOCTYPE HTML>\n<title>Sign in</title>",
    "server's error": b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>',
    "error message": b"Entry not found",
}


@pytest.mark.parametrize("name", READERS)
def test_what_a_failed_download_leaves(tmp_path, name):
    path = tmp_path / "mes modèles" / name
    path.parent.mkdir()
    for cause, content in IMPOSTORS.items():
        path.write_bytes(content)
        assert_refused(READERS[name], path, cause)


def write_safetensors(path, dtype, shape, data):
    header = json.dumps({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)
    return path


def test_any_byte_but_zero_is_true(tmp_path, device):
    mask = np.array([0, 1, 2, 255, 128] * 8, np.uint8).view(bool)
    np.save(tmp_path / "x.npy", mask)
    stored = write_safetensors(tmp_path / "x.safetensors", "BOOL", [40], mask.tobytes())
    for x in [tg.asarray(mask, device=device), *(tg.load(p, device=device)["x"] for p in [tmp_path / "x.npy", stored])]:
        assert x.astype(tg.int32).tolist() == [0, 1, 1, 1, 1] * 8


def test_an_empty_tensor_of_impossible_shape(tmp_path):
    assert_refused(load, write_safetensors(tmp_path / "x.safetensors", "U8", [0, 2**62], b""), "impossible shape")


def test_archives_that_claim_more_than_they_hold(tmp_path):
    path = tmp_path / "x.npz"
    np.savez_compressed(path, x=np.zeros(10**6, np.int8))
    assert load(path)["x"].shape == (10**6,)
    whole = path.read_bytes()
    start, end = whole.rindex(b"PK\1\2"), whole.rindex(b"PK\5\6")
    path.write_bytes(whole[: start + 24] + struct.pack("<I", 2**32 - 2) + whole[start + 28 :])
    assert_refused(load, path, "damaged")
    # Many entries for the same bytes.
    summary = whole[end : end + 8] + struct.pack("<HH", 999, 999) + whole[end + 12 :]
    path.write_bytes(whole[:start] + whole[start:end] * 999 + summary)
    assert_refused(load, path, "damaged")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("name", b"")
    path.write_bytes(path.read_bytes().replace(b"name", b"n\xe4me"))
    assert_refused(load, path, "not UTF-8")


@pytest.fixture(scope="module")
def settings():
    return settings_of("llama3")


def replace(old, new):
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def sequence(key, steps):
    return {"type": "Sequence", key: steps}


SPLIT = {"type": "Split", "pattern": {"Regex": "(?:a+)+[^a]"}, "behavior": "Isolated"}
BYTES = {"type": "ByteLevel", "add_prefix_space": False}
FRAME = {"single": [{"SpecialToken": {"id": "s"}}] * 99, "special_tokens": {"s": {"ids": [1] * 99}}}


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("normalizer", sequence("normalizers", [replace("a", "aa")] * 60), "more than 32 times as long"),
        ("normalizer", sequence("normalizers", [{"type": "NFC"}] * 65), "more than 64 steps"),
        ("normalizer", replace("a", "a" * 65), "longer than 64 bytes"),
        ("pre_tokenizer", sequence("pretokenizers", [SPLIT, BYTES]), "cannot split"),
        ("post_processor", {"type": "TemplateProcessing", **FRAME}, "more than 1024 tokens"),
    ],
    ids=["doubling", "steps", "mark", "backtracking", "frame"],
)
def test_tokenizers_without_end(tmp_path, settings, key, value, cause):
    folder = save(tmp_path, settings | {key: value})
    assert_refused(lambda path: tg.llm.Tokenizer(path).encode("a" * 60), folder / "tokenizer.json", cause)


def test_tokens_that_imply_too_many_merges(tmp_path):
    runs = ["a" * n for n in range(1, 100)]
    tokens = runs + [f"{left}b{right}" for left in ["", *runs] for right in ["", *runs]]
    keys = {"model": "llama", "tokens": tokens, "scores": [-float(i) for i in range(len(tokens))]}
    path = gguf_files.write(tmp_path / "model.gguf", {}, {f"tokenizer.ggml.{key}": keys[key] for key in keys})
    assert_refused(tg.llm.Tokenizer, path, "imply merges of more than")


def repeated(count, statement):
    return f"{{% set s = namespace(a='a', b='a') %}}{{% for i in range({count}) %}}{statement}{{% endfor %}}"


TEMPLATES = {
    "loops": (repeated(9999, "{% for j in range(9999) %}{% endfor %}"), "limit"),
    "lists": (repeated(9999, "{% set x = range(99999) %}"), "limit"),
    "comparison": (repeated(99, "{% set s.a = [s.a, s.a] %}{% set s.b = [s.b, s.b] %}") + "{{ s.a == s.b }}", "limit"),
    "search": (
        repeated(22, "{% set s.a = s.a + s.a %}") + "{% for i in range(9999) %}{{ 'b' in s.a }}{% endfor %}",
        "limit",
    ),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nest deeper"),
    "defaults": ("{% macro f(x=f()) %}{% endmacro %}{{ f() }}", "nest deeper"),
    "branching": ("{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(50) }}", "limit"),
    "filters": ("{{ 'a' | map(" + "'map', " * 999 + "'trim') }}", "nest deeper"),
    "methods": (repeated(999, "{% set s.a = [s.a].count %}"), "nests deeper"),
    "printing": (repeated(99, "{% set s.a = [s.a, s.a] %}") + "{{ s.a | tojson }}", "limit"),
    "repetition": ("{{ 'ab' * 2 ** 60 }}", "limit"),
    "json": ("{{ ('[' * 9999) | from_json }}", "nests deeper"),
    "chains": ("{{" + "(" * 90 + "1" + (" + 1" * 90 + ")") * 90 + "}}", "nesting deeper"),
    "size": ("a" * 2**20 + "a", "more than 1048576 bytes"),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_templates_without_end(tmp_path, settings, name):
    template, cause = TEMPLATES[name]
    folder = save(tmp_path, settings, chat_template=template)
    assert_refused(lambda path: tg.llm.Tokenizer(path).apply_chat_template(QUESTION), folder, cause)


def test_a_long_conversation_has_room(tmp_path, settings):
    template = "{% for m in messages %}{% if m.content | length > 0 %}{{ m.content | trim }}{% endif %}{% endfor %}"
    tokenizer = tg.llm.Tokenizer(save(tmp_path, settings, chat_template=template))
    assert tokenizer.apply_chat_template([{"role": "user", "content": "tile" * 250}] * 1000) == "tile" * 250_000


BRANCHES = "b = If(a) <then_branch: graph = @g, else_branch: graph = @g>"
LEAF = "leaf () => (u) { u = Constant<value_int = 1>() }"
MODELS = {
    "recursion": ("y = own.f(x)", function("f (a) => (b)", "b = own.f(a)"), "calls itself"),
    "doubling": (
        "y = own.f0(x)",
        "".join(function(f"f{i} (a) => (b)", f"t = own.f{i + 1}(a) b = own.f{i + 1}(t)") for i in range(60)),
        "grow beyond",
    ),
    "doubling_graphs": (
        f"y = own.f0<g = {LEAF}>(x)",
        "".join(
            function(f"f{i} <g> (a) => (b)", f"c = own.f{i + 1}<g = w () => (b) {{ {BRANCHES} }}>(a)").replace(
                "(b) { c", "(c) { c"
            )
            for i in range(60)
        ),
        "grow beyond",
    ),
    "graph_within_itself": (
        "y = own.f(x)",
        function("f <g: graph = w () => (u) { u = own.f(x) }> (a) => (b)", BRANCHES),
        "calls itself",
    ),
    "constants": ("c = Constant<value_ints = [1]>() y = Concat<axis = 4>(c, c)", "", "no axis 4"),
    "long_shape": (
        "n = Constant<value_ints = [99999999999]>() s = ConstantOfShape<value = int64[1] {1}>(n) y = Reshape(n, s)",
        "",
        "at most 65536 elements",
    ),
    "window": (
        "c = Constant<value = float[1, 1, 1] {1}>() y = LpPool<kernel_shape = [2000000000], pads = [2000000000, 0]>(c)",
        "",
        "window of more than",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_models_without_end(tmp_path, name):
    body, functions, cause = MODELS[name]
    onnx.save(parse(f"g (bool x) => (float y) {{ {body} }} {functions}"), tmp_path / "model.onnx")
    assert_refused(load_onnx, tmp_path / "model.onnx", cause)


def test_a_model_without_its_data(tmp_path):
    model = parse("g (float[50] x) => (float[50] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(50, np.float32), "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    (tmp_path / "weights").unlink()
    assert_refused(load_onnx, tmp_path / "model.onnx", "the file weights, which is not beside it")


def named_model(name):
    model = parse("""g (float[n, 40] x, int64[3] i) => (float[3, 40] y) { t = Gather(x, i) y = Softmax(t) }""")
    graph = model.graph
    for part in [graph, *graph.node, *graph.input, *graph.output]:
        part.name += name
    for names in (names for node in graph.node for names in (node.input, node.output)):
        names[:] = [each + name for each in names]
    graph.input[0].type.tensor_type.shape.dim[0].dim_param += name
    return model.SerializeToString()


@pytest.mark.parametrize("emit", ["tile", "cuda", "wgsl"])
def test_names_never_reach_a_kernel(emit):
    def sources(name):
        inputs = {"x" + name: np.ones((5, 40), np.float32), "i" + name: np.arange(3)}
        return str(load_onnx(named_model(name)).explain(inputs, emit=emit))

    assert sources('*/ "\\\n#include <é> {} %n\0') == sources("")


def test_a_name_that_is_not_text(tmp_path):
    (tmp_path / "model.onnx").write_bytes(named_model("~").replace(b"~", b"\xff"))
    assert_refused(load_onnx, tmp_path / "model.onnx", "not UTF-8")

"""GGUF files: their tensors against the gguf package, their tokenizers against Hugging Face's, and damage."""

import json
import struct

import gguf
import numpy as np
import pytest
from tokenizers import AddedToken, Tokenizer, models, processors

import tegula as tg
from gguf_files import QUANTISED, Type, random_blocks, tokenizer_metadata, write
from oracle import raises
from tokenizer_files import SPECIAL, TEXTS, train, train_sentencepiece

VALUES = np.arange(-12, 12).reshape(2, 3, 4)


def test_plain_types(tmp_path, device):
    names = ["float32", "float16", "int8", "int16", "int32", "int64"]
    tensors = {name: VALUES.astype(name) for name in names}
    tensors["bfloat16"] = ("BF16", gguf.quantize(tensors["float32"], Type.BF16))
    metadata = {"general.alignment": 128, "nested": [[1, 2], [3]], "odd": float("nan"), "bytes": [b"\xff"]}
    loaded = tg.load(write(tmp_path / "no extension é", tensors, metadata), device=device)
    assert loaded.keys() == tensors.keys()
    for name, got in loaded.items():
        assert (got.device, str(got.dtype), got.tolist()) == (device, name, VALUES.tolist())


@pytest.mark.parametrize("kind", QUANTISED)
def test_quantised_values_are_those_of_the_gguf_package(tmp_path, kind, device):
    blocks = random_blocks(kind, (2, 3, 768 if kind.endswith(("K", "XS")) else 544))
    got = tg.load(write(tmp_path / "x.gguf", {"x": (kind, blocks)}), device=device)["x"]
    assert (got.dtype, got.device) == (tg.float32, device)
    np.testing.assert_array_equal(got.numpy(), gguf.dequantize(blocks, Type[kind]))


def test_parts(tmp_path):
    write(tmp_path / "x.gguf", {name: np.float32([i]) for i, name in enumerate("abc")}, split_max_tensors=1)
    first, second, third = sorted(tmp_path.iterdir())
    assert {name: x.tolist() for name, x in tg.load(first, device="cpu").items()} == {"a": [0], "b": [1], "c": [2]}
    with raises("invalid_file", "one of 3 parts: give the first"):
        tg.load(second, device="cpu")
    third.unlink()
    with raises("not_found", third.name):
        tg.load(first, device="cpu")


def as_gguf_holds_it(tokenizer):
    """The format has no options for added tokens."""
    plain = Tokenizer(tokenizer.model)
    plain.normalizer, plain.pre_tokenizer, plain.decoder = (
        tokenizer.normalizer,
        tokenizer.pre_tokenizer,
        tokenizer.decoder,
    )
    plain.add_special_tokens(SPECIAL)
    plain.add_tokens([AddedToken("<think>", normalized=False)])
    return plain


def with_every_merge(tokenizer):
    """As transformers converts SentencePiece: any two tokens that make a third are a merge, in the third's order."""
    ids = json.loads(tokenizer.to_str())["model"]["vocab"]
    cuts = [(token[:i], token[i:]) for token in sorted(ids, key=ids.get) for i in range(len(token) - 1, 0, -1)]
    tokenizer.model = models.BPE(ids, [pair for pair in cuts if set(pair) <= ids.keys()], byte_fallback=True)
    return tokenizer


@pytest.mark.parametrize(
    ("pipeline", "pre"),
    [("gpt2", "gpt-2"), ("smollm2", "smollm"), ("qwen", "qwen2"), ("llama3", "llama-bpe"), (None, None)],
)
def test_tokenizers(tmp_path, pipeline, pre):
    theirs = as_gguf_holds_it(train(pipeline) if pipeline else with_every_merge(train_sentencepiece(None)))
    first = theirs.token_to_id(SPECIAL[3])
    if pipeline in ("llama3", None):
        theirs.post_processor = processors.TemplateProcessing(f"{SPECIAL[3]} $A", special_tokens=[(SPECIAL[3], first)])
    metadata = tokenizer_metadata(theirs, pre) | {"tokenizer.ggml.bos_token_id": first}
    ours = tg.llm.Tokenizer(write(tmp_path / "x.gguf", {}, metadata | {"tokenizer.chat_template": "{{ bos_token }}!"}))
    assert ours.apply_chat_template([{"role": "user", "content": ""}]) == SPECIAL[3] + "!"
    for text in TEXTS:
        ids = theirs.encode(text).ids
        assert ours.encode(text) == ids
        assert ours.decode(ids, skip_special_tokens=True) == theirs.decode(ids)


@pytest.mark.parametrize(
    ("key", "value", "code", "cause"),
    [
        ("model", "rwkv", "unsupported", 'model is "rwkv"'),
        ("pre", "default", "unsupported", 'pre is "default"'),
        ("remove_extra_whitespaces", True, "unsupported", "remove_extra_whitespaces is true"),
        ("token_type", [1], "invalid_file", "token_type has 1 entries for 3 tokens"),
        ("tokens", ["a", "b", "a"], "invalid_file", r'tokens\[2\] is "a", as an earlier token is'),
        ("eos_token_id", 3, "invalid_file", "eos_token_id is 3, but there are 3 tokens"),
    ],
)
def test_tokenizers_that_are_refused(tmp_path, key, value, code, cause):
    keys = {"model": "gpt2", "pre": "gpt-2", "tokens": ["a", "b", "ab"], "merges": ["a b"], key: value}
    path = write(tmp_path / "x.gguf", {}, {f"tokenizer.ggml.{name}": setting for name, setting in keys.items()})
    with raises(code, rf"x\.gguf: tokenizer\.ggml\.{cause}"):
        tg.llm.Tokenizer(path)


def test_every_truncation_is_named(tmp_path):
    whole = write(tmp_path / "whole.gguf", {"x": np.float32(VALUES)}, {"list": ["a", "b"]}).read_bytes()
    for size in range(1, len(whole)):
        (tmp_path / "cut.gguf").write_bytes(whole[:size])
        with raises("invalid_file", r"cut\.gguf is truncated"):
            tg.load(tmp_path / "cut.gguf", device="cpu")


def text(value):
    return struct.pack("<Q", len(value)) + value


def header(tensors=0, keys=0, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys)


def key(kind, value, name=b"k"):
    return text(name) + struct.pack("<I", kind) + value


def array(kind, length):
    return struct.pack("<IQ", kind, length)


def tensor(name=b"x", extents=(8,), kind=Type.F32, offset=0):
    return text(name) + struct.pack(f"<I{len(extents)}QIQ", len(extents), *extents, kind, offset)


LIES = [
    (b"version https://git-lfs.github.com/spec/v1", "invalid_file", "Git LFS pointer"),
    (b"<!DOCTYPE html>", "invalid_file", "HTML page"),
    (b"lmgg", "invalid_file", "not a GGUF file"),
    (header(version=1), "unsupported", "version 1"),
    (header(version=3 << 24), "unsupported", "big-endian"),
    (header(tensors=2**60), "invalid_file", f"claims {2**60} tensors"),
    (header(keys=2**60), "invalid_file", f"claims {2**60} keys"),
    (header(keys=1) + struct.pack("<Q", 2**63), "invalid_file", f"a key claims {2**63} bytes"),
    (header(keys=1) + key(0, b"1", b"\xff"), "invalid_file", "a key is not UTF-8"),
    (header(keys=2) + 2 * key(0, b"1"), "invalid_file", "the key k twice"),
    (header(keys=1) + key(13, b""), "invalid_file", "k has a value of the unknown type 13"),
    (header(keys=1) + key(8, struct.pack("<Q", 2**64 - 1)), "invalid_file", f"k needs {2**64 - 1} bytes"),
    (header(keys=1) + key(9, array(0, 2**40)), "invalid_file", f"k claims {2**40} values"),
    (header(keys=1) + key(9, 2 * array(9, 2**22)), "invalid_file", "values in its metadata"),
    (header(keys=1) + key(9, 20 * array(9, 1)), "invalid_file", "k nests deeper than 8"),
    (header(keys=1) + key(0, b"\0", b"general.alignment"), "invalid_file", "alignment is 0"),
    (header(1) + tensor(extents=[1] * 9), "invalid_file", "x claims 9 axes"),
    (header(1) + tensor(extents=[2**40, 2**40]), "invalid_file", "impossible shape"),
    (header(1) + tensor(extents=[2**63]), "invalid_file", "impossible shape"),
    (header(1) + tensor(extents=[2**40]), "invalid_file", "truncated: x takes"),
    (header(1) + tensor(offset=2**64 - 32), "invalid_file", "truncated: x takes"),
    (header(1) + tensor(offset=4), "invalid_file", "not at a multiple of 32"),
    (header(1) + tensor(kind=Type.Q4_K), "invalid_file", "rows of Q4_K are blocks of 256"),
    (header(1) + tensor(kind=Type.IQ2_XS), "unsupported", "x is IQ2_XS"),
    (header(1) + tensor(kind=1000), "unsupported", "x is of type 1000"),
    (header(2) + tensor() + tensor(b"y"), "invalid_file", "overlaps"),
    (header(2) + tensor() + tensor(offset=32), "invalid_file", "the tensor x twice"),
]


@pytest.mark.parametrize(("content", "code", "cause"), LIES, ids=[cause for *_, cause in LIES])
def test_a_file_that_lies(tmp_path, content, code, cause):
    (tmp_path / "bad.gguf").write_bytes(content + bytes(128))
    with raises(code, rf"bad\.gguf.*{cause}"):
        tg.load(tmp_path / "bad.gguf", device="cpu")

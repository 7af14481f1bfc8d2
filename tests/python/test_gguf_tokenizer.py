"""Tokenizers of which a GGUF file holds only the tokens and a name. test_gguf.py has those of Llama and Qwen."""

import json

import pytest
from tokenizers import Regex, normalizers
from tokenizers import pre_tokenizers as pre

import tegula as tg
from gguf_files import tokenizer_metadata, write
from tokenizer_files import CHARACTER_MAP, TEXTS, train_bytes, train_unigram, train_wordpiece

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"


def cased_words(ending, digits):
    words = f"{LEAD}{UPPER}*{LOWER}+{ending}|{LEAD}{UPPER}+{LOWER}*{ending}"
    return words + "|" + digits + r"| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES


PATTERNS = {
    "qwen35": [CONTRACTION + "|" + LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + SPACES],
    "tekken": [cased_words("", r"\p{N}")],
    "gpt-4o": [cased_words(CONTRACTION + "?", r"\p{N}{1,3}")],
    "deepseek-coder": [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u0800-\u9fa5\uac00-\ud7ff]+", r"\p{N}"],
    "deepseek-v3": [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u30ff]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
        r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*" + SPACES,
    ],
}


def assert_same(tmp_path, theirs, **keys):
    keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    ours = tg.llm.Tokenizer(write(tmp_path / "x.gguf", {}, keys))
    for text in TEXTS:
        ids = theirs.encode(text).ids
        assert ours.encode(text) == ids, text
        assert ours.decode(ids, skip_special_tokens=True) == theirs.decode(ids)


@pytest.mark.parametrize("name", PATTERNS)
def test_word_rule(tmp_path, name):
    theirs = train_bytes(ignore_merges=name in ("tekken", "gpt-4o"))
    steps = [pre.Split(Regex(pattern), "isolated") for pattern in PATTERNS[name]]
    theirs.pre_tokenizer = pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    theirs.normalizer = normalizers.NFC() if name == "qwen35" else None
    keys = {key.rpartition(".")[2]: value for key, value in tokenizer_metadata(theirs, name).items()}
    assert_same(tmp_path, theirs, **keys, add_bos_token=False)


@pytest.mark.parametrize("lowercase", [True, False])
def test_wordpiece(tmp_path, lowercase):
    theirs = train_wordpiece(normalizers.BertNormalizer(lowercase=lowercase), pre.BertPreTokenizer())
    tokens = [theirs.id_to_token(i) for i in range(theirs.get_vocab_size())]
    tokens[3:] = [token[2:] if token.startswith("##") else "▁" + token for token in tokens[3:]]
    types = [3] * 3 + [1] * (len(tokens) - 3)
    ids = {"unknown_token_id": 0, "cls_token_id": 1, "seperator_token_id": 2}
    assert_same(tmp_path, theirs, model="bert", tokens=tokens, token_type=types, **ids)


def test_unigram(tmp_path):
    steps = [normalizers.Precompiled(CHARACTER_MAP), normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]
    theirs = train_unigram(normalizers.Sequence(steps), pre.Metaspace())
    tokens, scores = map(list, zip(*json.loads(theirs.to_str())["model"]["vocab"], strict=True))
    keys = {"tokens": tokens, "scores": scores, "token_type": [2] + [3] * 4 + [1] * (len(tokens) - 5)}
    keys |= {"precompiled_charsmap": list(CHARACTER_MAP), "remove_extra_whitespaces": True, "eos_token_id": 1}
    assert_same(tmp_path, theirs, model="t5", **keys)


def test_sentencepiece_of_gemma4_and_of_phi3(tmp_path):
    tokens = [*(f"<0x{byte:02X}>" for byte in range(256)), "<s>", "<|user|>", "▁", "a", "▁a"]
    keys = {"tokens": tokens, "token_type": [6] * 256 + [3, 3, 1, 1, 1], "merges": ["▁ a"], "bos_token_id": 256}
    for model, architecture, want in [("gemma4", "gemma4", [259, 257, 10, 259]), ("llama", "phi3", [260, 257, 260])]:
        metadata = {f"tokenizer.ggml.{key}": value for key, value in (keys | {"model": model}).items()}
        path = write(tmp_path / "x.gguf", {}, metadata, architecture=architecture)
        assert tg.llm.Tokenizer(path).encode("a<|user|>\na") == [256, *want]

import json
import random
import time
import unicodedata
from pathlib import Path

import pytest
import tokenizers
import transformers
from tokenizers import Regex, normalizers
from tokenizers import pre_tokenizers as pre

import tegula as tg
from tokenizer_files import (
    CHARACTER_MAP,
    PIPELINES,
    SPECIAL,
    TEXTS,
    save,
    settings_of,
    train,
    train_sentencepiece,
    train_unigram,
    train_wordpiece,
)


def both(folder, settings):
    return tg.llm.Tokenizer(save(folder, settings)), tokenizers.Tokenizer.from_str(json.dumps(settings))


def shuffled_texts(count):
    rng = random.Random(0)
    whole = "".join(TEXTS)
    for _ in range(count):
        yield "".join(whole[start : start + rng.randint(1, 12)] for start in rng.sample(range(len(whole)), 8))


def assert_same_ids(ours, theirs):
    assert ours.vocab_size == theirs.get_vocab_size()
    for text in [*TEXTS, *shuffled_texts(200)]:
        for special in (True, False):
            ids = theirs.encode(text, add_special_tokens=special).ids
            assert ours.encode(text, add_special_tokens=special) == ids, text
            assert ours.decode(ids, skip_special_tokens=special) == theirs.decode(ids, skip_special_tokens=special)


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_pipeline(tmp_path, pipeline):
    assert_same_ids(*both(tmp_path, settings_of(pipeline)))


@pytest.mark.parametrize("prepend_scheme", ["first", "always", "never", None])
def test_sentencepiece(tmp_path, prepend_scheme):
    ours, theirs = both(tmp_path, json.loads(train_sentencepiece(prepend_scheme).to_str()))
    assert any(token.startswith("<0x") for token in theirs.encode("".join(TEXTS)).tokens)
    assert_same_ids(ours, theirs)


def test_gemma_splits_and_lacks_the_byte_of_a_tab(tmp_path):
    theirs = train_sentencepiece("never")
    theirs.normalizer, theirs.pre_tokenizer = normalizers.Replace(" ", "▁"), pre.Split(" ", "merged_with_previous")
    settings = json.loads(theirs.to_str())
    vocabulary = settings["model"]["vocab"]
    vocabulary["<unused>" if "\t" in vocabulary else "\t"] = vocabulary.pop("<0x09>")
    assert_same_ids(*both(tmp_path, settings))


TIDY = [normalizers.NFKD(), normalizers.StripAccents(), normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]
SUBWORDS = {
    "bert": lambda: train_wordpiece(normalizers.BertNormalizer(), pre.BertPreTokenizer()),
    "cased": lambda: train_wordpiece(normalizers.BertNormalizer(lowercase=False), pre.Whitespace()),
    "t5": lambda: train_unigram(
        normalizers.Precompiled(CHARACTER_MAP), pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()])
    ),
    "albert": lambda: train_unigram(normalizers.Sequence(TIDY), pre.Metaspace()),
    "unsplit": lambda: train_unigram(None, pre.Metaspace(prepend_scheme="first", split=False)),
}


@pytest.mark.parametrize("name", SUBWORDS)
def test_wordpiece_and_unigram(tmp_path, name):
    ours, theirs = both(tmp_path, json.loads(SUBWORDS[name]().to_str()))
    assert 0 in theirs.encode("".join(TEXTS)).ids  # The unknown token.
    assert_same_ids(ours, theirs)
    for word in ("t" * 100, "t" * 101):
        assert ours.encode(word) == theirs.encode(word).ids


def test_every_character_that_bert_drops_or_splits_at(tmp_path):
    ours, theirs = both(tmp_path, json.loads(SUBWORDS["bert"]().to_str()))
    kinds = {chr(code): unicodedata.category(chr(code)) for code in range(0x20000)}
    text = " ".join(f"a{c}b" for c, kind in kinds.items() if kind[0] in "PMZ" or kind in ("Cc", "Cf"))
    assert ours.encode(text) == theirs.encode(text).ids


def test_unigram_with_byte_fallback(tmp_path):
    settings = json.loads(SUBWORDS["unsplit"]().to_str())
    settings["model"]["vocab"] += [[f"<0x{byte:02X}>", 0.0] for byte in range(0xF0)]
    settings["model"]["byte_fallback"] = True
    assert_same_ids(*both(tmp_path, settings))


@pytest.mark.parametrize("train_model", [train_unigram, train_wordpiece])
def test_a_message_reaches_no_special_token_of_the_vocabulary(tmp_path, train_model):
    settings = json.loads(train_model(normalizers.NFC(), pre.WhitespaceSplit()).to_str())
    tokenizer = tg.llm.Tokenizer(save(tmp_path, settings, chat_template="{{ messages[0].content }}"))
    token = SPECIAL[2] if train_model is train_unigram else "[SEP]"
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": token}])
    assert tokenizer.encode(token, add_special_tokens=False) == [tokenizer.token_to_id(token)]
    assert tokenizer.token_to_id(token) not in tokenizer.encode(prompt, add_special_tokens=False)


def test_a_continuation_keeps_its_first_space(tmp_path):
    ours, _ = both(tmp_path, json.loads(train_sentencepiece("first").to_str()))
    ids = ours.encode("two tiles", add_special_tokens=False)
    assert (ours.decode(ids), ours.decode(ids, continues_text=True)) == ("two tiles", " two tiles")
    stream = tg.llm.DecodeStream(ours)
    for _ in range(2):
        assert "".join(map(stream.push, ids)) + stream.finish() == "two tiles"


@pytest.mark.parametrize("model", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_published_tokenizer(model):
    try:
        folder = Path(tg.hub.resolve(model, weights=False))
    except tg.Error as error:
        if error.code != tg.ErrorCode.unavailable:
            raise
        pytest.skip(str(error))
    ours, theirs = tg.llm.Tokenizer(folder), tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert_same_ids(ours, theirs)
    assert ours.token_to_id("Ġthe") == theirs.token_to_id("Ġthe")
    assert ours.id_to_token(1000) == theirs.id_to_token(1000)


@pytest.mark.parametrize("pipeline", ["qwen", "nfkc"])
def test_every_character_that_normalises(tmp_path, pipeline):
    characters = (chr(code) for code in range(0x20000))
    affected = [c for c in characters if unicodedata.combining(c) or unicodedata.decomposition(c)]
    text = "".join(f"a\u0345{c}\u0334 {unicodedata.normalize('NFD', c)} " for c in affected)
    ours, theirs = both(tmp_path, settings_of(pipeline))
    assert ours.encode(text) == theirs.encode(text).ids


def test_merges_spelled_as_strings(tmp_path):
    settings = settings_of("gpt2")
    settings["model"]["merges"] = [" ".join(pair) for pair in settings["model"]["merges"]]
    assert_same_ids(*both(tmp_path, settings))


@pytest.mark.parametrize("ignore_merges", [True, False])
def test_word_that_no_merge_reaches(tmp_path, ignore_merges):
    settings = settings_of("gpt2") | {"added_tokens": []}
    settings["model"]["vocab"]["Ġzqzq"] = len(settings["model"]["vocab"])
    settings["model"]["ignore_merges"] = ignore_merges
    ours, theirs = both(tmp_path, settings)
    assert ours.encode(" zqzq") == theirs.encode(" zqzq").ids
    assert (len(ours.encode(" zqzq")) == 1) == ignore_merges


@pytest.mark.parametrize(("unknown", "fuse"), [(None, False), ("?", False), ("?", True)])
def test_bytes_without_a_token(tmp_path, unknown, fuse):
    settings = settings_of("gpt2")
    settings["model"] |= {"vocab": {"a": 0, "?": 1, "aa": 2}, "merges": ["a a"], "unk_token": unknown, "fuse_unk": fuse}
    ours, theirs = both(tmp_path, settings)
    assert ours.encode("abba b") == theirs.encode("abba b").ids


def test_tokens_from_the_config(tmp_path):
    settings = settings_of("qwen")
    first = max(token["id"] for token in settings["added_tokens"]) + 1
    extra = {str(first + i): {"content": f"<extra{i}>", "special": True} for i in range(400)}
    save(tmp_path, settings, added_tokens_decoder=extra, eos_token={"content": "<extra399>"}, bos_token=None)
    tokenizer = tg.llm.Tokenizer(tmp_path / "tokenizer.json")
    assert tokenizer.encode("<extra0><extra399>") == [first, first + 399]
    assert (tokenizer.bos_token_id, tokenizer.eos_token_id) == (None, first + 399)


@pytest.mark.parametrize("unit", ["ta", " ", "\n ", "瓦"])
def test_long_word_takes_near_linear_time(tmp_path, unit):
    ours, theirs = both(tmp_path, settings_of("qwen"))
    text = unit * 100_000 + "x"
    start = time.process_time()
    ids = ours.encode(text)
    assert time.process_time() - start < 5
    assert ids == theirs.encode(text).ids


def test_pattern_that_outgrows_the_jit_stack(tmp_path):
    settings = settings_of("qwen")
    settings["pre_tokenizer"]["pretokenizers"][0]["pattern"] = {"Regex": "(?:t|ti|a)+"}
    ours, theirs = both(tmp_path, settings)
    assert ours.encode("ta" * 50_000) == theirs.encode("ta" * 50_000).ids


def test_stream_gives_whole_characters(tmp_path):
    ours, theirs = both(tmp_path, settings_of("gpt2"))
    stream = tg.llm.DecodeStream(ours)
    assert [stream.push(ours.token_to_id(byte)) for byte in "ðŁıł"] == ["", "", "", "🏠"]
    rng = random.Random(0)
    for _ in range(500):
        ids = [rng.randrange(256 if rng.random() < 0.8 else ours.vocab_size + 9) for _ in range(12)]
        assert "".join(map(stream.push, ids)) + stream.finish() == theirs.decode(ids, skip_special_tokens=False)
    with pytest.raises(tg.Error, match="-1 is negative"):
        ours.decode([-1])


def test_saved_after_a_call_that_truncates_and_pads(tmp_path):
    theirs = transformers.PreTrainedTokenizerFast(tokenizer_object=train("qwen"), pad_token="<|endoftext|>")
    theirs(["a", "b c"], truncation=True, padding="max_length", max_length=8)
    theirs.save_pretrained(tmp_path)
    saved = json.loads((tmp_path / "tokenizer.json").read_text())
    assert saved["truncation"]
    assert saved["padding"]
    for text in ("a", TEXTS[1]):
        assert tg.llm.Tokenizer(tmp_path).encode(text) == theirs(text).input_ids


def test_lone_surrogate(tmp_path):
    with pytest.raises(tg.Error, match="not UTF-8 at byte 2"):
        tg.llm.Tokenizer(save(tmp_path, settings_of("gpt2"))).encode("ab\ud800")


SPLIT = ("pre_tokenizer", "pretokenizers", 0)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("model", "type"), "WordLevel", 'model.type is "WordLevel"'),
        (("model", "dropout"), 0.1, "model.dropout"),
        (("model", "byte_fallback"), True, "model.byte_fallback"),
        (("model", "end_of_word_suffix"), "</w>", "model.end_of_word_suffix"),
        (("model", "merges", 3), ["a", "absent"], 'model.merges[3] needs the token "absent"'),
        (("model", "vocab", "a"), -1, "model.vocab.a is -1"),
        (("normalizer",), {"type": "Nmt"}, "Nmt"),
        (("normalizer",), {"type": "Precompiled", "precompiled_charsmap": "CAAAAAAA"}, "charsmap is damaged"),
        (("pre_tokenizer",), {"type": "Metaspace", "replacement": "_"}, "Metaspace"),
        (("pre_tokenizer",), {"type": "Digits"}, "must have ByteLevel"),
        ((*SPLIT, "behavior"), "Merged", "Merged"),
        ((*SPLIT, "pattern", "Regex"), r"\w+", r"uses \w"),
        ((*SPLIT, "pattern", "Regex"), r"\d{1,3}+", "uses }+"),
        ((*SPLIT, "pattern", "Regex"), "(a", "is not a regular expression"),
        (("post_processor",), {"type": "RobertaProcessing", "cls": []}, "must be a token and its id"),
        (("decoder",), {"type": "CTC"}, "CTC"),
    ],
)
def test_refusal_names_the_setting(tmp_path, path, value, message):
    settings = parent = settings_of("qwen")
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    with pytest.raises(tg.Error, match=r"tokenizer\.json") as caught:
        tg.llm.Tokenizer(save(tmp_path, settings))
    assert message in str(caught.value)

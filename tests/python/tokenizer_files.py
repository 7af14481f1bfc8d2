"""Small tokenizers with the pipelines of the supported models, trained by Hugging Face's `tokenizers`."""

import json
import struct
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

TEXTS = [
    "",
    "The roofer's ladder isn't tall; we'll say they'RE 1,234,567.89 tiles short. I'M sure it'ſ so.",
    "Größe, façade, naïve, Ångström, e\u0301 and a\u0323\u0307, ½ ﬁne Ｗｉｄｅ ㍿ x² ㋿",
    "Черепица лежит на крыше. Τα κεραμίδια της στέγης.",
    "屋根の瓦は重いです。屋顶上有一千二百片瓦。지붕 위의 기와 \u1100\u1161\u11a8",
    "قرميد السقف ١٢٣٤ רעפים על הגג छत की टाइलें ५६७८ กระเบื้องหลังคา",
    "🏠 👩‍👩‍👧‍👦 🇮🇹 👍🏽 ❤️ 𝕥𝕚𝕝𝕖 \ufffd \ufeff",
    "  two   three\t\ttabs \n\n \r\n\r\n  \u00a0\u2003\u3000x \u180e\u180e y\u0085\u2028 \x1c\x1f z   12  ",
    "def lay(n):\n    return [t**2 for t in range(n)]  # ok?!\n\n\n\x00\x04\x7f",
    "<|im_start|>user\nHi <|im_end|> <|im_end|><|endoftext|>x<|im_end <think>\n</think><|begin_of_text|>",
    "a  <left>  b  <right>  c <right> <left> word sword words word. _word éword <le <left>over ﬁx fix",
]

ADDED = [
    AddedToken("<think>", normalized=False),
    AddedToken("</think>", normalized=False),
    AddedToken("<left>", lstrip=True),
    AddedToken("<left>over"),
    AddedToken("<right>", rstrip=True),
    AddedToken("word", single_word=True),
    AddedToken("ﬁx", normalized=True),
]
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|begin_of_text|>"]


def split_words(digits: str) -> pre.PreTokenizer:
    words = Regex(
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return then_bytes(pre.Split(words, "isolated"), use_regex=False)


def then_bytes(step: pre.PreTokenizer, use_regex: bool = True, add_prefix_space: bool = False) -> pre.PreTokenizer:
    return pre.Sequence([step, pre.ByteLevel(add_prefix_space=add_prefix_space, use_regex=use_regex)])


PIPELINES = {
    "gpt2": (None, pre.ByteLevel(add_prefix_space=False)),
    "smollm2": (None, then_bytes(pre.Digits(individual_digits=True))),
    "qwen": (normalizers.NFC(), split_words(r"\p{N}")),
    "llama3": (None, split_words(r"\p{N}{1,3}")),
    "nfkc": (normalizers.NFKC(), then_bytes(pre.Digits(individual_digits=False), add_prefix_space=True)),
    "nfd": (normalizers.Sequence([normalizers.NFD()]), then_bytes(pre.Split(".", "removed"))),
    "nfkd": (normalizers.NFKD(), then_bytes(pre.Split(Regex(r"\S+|\s"), "removed", invert=True), use_regex=False)),
    "line_ends": (None, then_bytes(pre.Split(Regex(r"\s+$"), "isolated"), use_regex=False)),
    "with_previous": (None, then_bytes(pre.Split(" ", "merged_with_previous"), use_regex=False)),
    "with_next": (None, then_bytes(pre.Split(Regex(r"\s"), "merged_with_next"), use_regex=False)),
    "contiguous": (normalizers.Lowercase(), then_bytes(pre.Punctuation("contiguous"), use_regex=False)),
    "empty_matches": (None, then_bytes(pre.Split(Regex(r"\d*"), "isolated"), use_regex=False)),
}


def train_bytes(ignore_merges: bool) -> Tokenizer:
    # Trained without a split, so that its merges span words and a wrong split gives wrong ids.
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(vocab_size=700, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def train(pipeline: str) -> Tokenizer:
    tokenizer = train_bytes(ignore_merges=pipeline == "llama3")
    tokenizer.normalizer, tokenizer.pre_tokenizer = PIPELINES[pipeline]
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(ADDED)
    if pipeline == "llama3":
        frame = [(token, tokenizer.token_to_id(token)) for token in ("<|begin_of_text|>", "<|endoftext|>")]
        template = processors.TemplateProcessing(single="<|begin_of_text|> $A <|endoftext|>", special_tokens=frame)
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


MARK = "\u2581"


def train_sentencepiece(prepend_scheme: str | None) -> Tokenizer:
    """Mixtral's, with a Metaspace, or without a scheme in the older form that has a normaliser do its work."""
    tokenizer = Tokenizer(models.BPE(byte_fallback=True, fuse_unk=True, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre.Metaspace(split=False)
    fallbacks = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=500, limit_alphabet=90, special_tokens=fallbacks, show_progress=False)
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer = Tokenizer(tokenizer.model)

    if prepend_scheme is None:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)])
    else:
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme=prepend_scheme, split=False)
    steps = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    tokenizer.decoder = decoders.Sequence(steps[:3] if prepend_scheme == "never" else steps)
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(ADDED)
    frame = [(SPECIAL[3], tokenizer.token_to_id(SPECIAL[3]))]
    tokenizer.post_processor = processors.TemplateProcessing(single=f"{SPECIAL[3]} $A", special_tokens=frame)
    return tokenizer


def character_map(replacements: dict[str, str]) -> bytes:
    """SentencePiece's precompiled normaliser, with a block of 256 units for the children of each node."""
    keys = {key.encode(): value.encode() for key, value in replacements.items()}
    prefixes = sorted({key[:size] for key in keys for size in range(len(key) + 1)})
    block = {prefix: 256 * (number + 1) for number, prefix in enumerate(prefixes)}
    units, texts = [0] * 256 * (len(prefixes) + 1), b""
    units[0] = block[b""] << 10
    for prefix in prefixes[1:]:
        place = block[prefix[:-1]] ^ prefix[-1]
        units[place] = (place ^ block[prefix]) << 10 | (prefix in keys) << 8 | prefix[-1]
        if prefix in keys:
            units[block[prefix]] = 1 << 31 | len(texts)
            texts += keys[prefix] + b"\0"
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + texts


CHARACTER_MAP = character_map({"ﬁ": "fi", "e\u0301": "é", "a": "A", "\n": " ", "\x7f": "", "㍿": "株式会社"})


def train_unigram(normalizer: normalizers.Normalizer | None, pre_tokenizer: pre.PreTokenizer) -> Tokenizer:
    # Trained without a split, as above, and on only some of the characters.
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.pre_tokenizer = pre.Metaspace(split=False)
    special = ["<unk>", *SPECIAL]
    trainer = trainers.UnigramTrainer(vocab_size=400, unk_token="<unk>", special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator([*TEXTS[:4], *TEXTS[7:]] * 3, trainer)
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, pre_tokenizer, decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(f"$A {SPECIAL[0]}", special_tokens=[(SPECIAL[0], 1)])
    return tokenizer


def train_wordpiece(normalizer: normalizers.Normalizer, pre_tokenizer: pre.PreTokenizer) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(max_input_chars_per_word=100))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre.WhitespaceSplit()
    special = ["[UNK]", "[CLS]", "[SEP]"]
    trainer = trainers.WordPieceTrainer(vocab_size=600, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator([*TEXTS[:5], *TEXTS[7:], "A"], trainer)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizer, decoders.WordPiece()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return tokenizer


def settings_of(pipeline: str) -> Any:
    return json.loads(train(pipeline).to_str())


def save(folder: Path, settings: Any, **config: Any) -> Path:
    (folder / "tokenizer.json").write_text(json.dumps(settings))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder

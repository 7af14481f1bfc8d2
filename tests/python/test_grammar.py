"""Grammars, against the jsonschema package and Python's regular expressions."""

import ipaddress
import itertools
import json
import random
import re
import time
import unicodedata
from datetime import date

import jsonschema
import pytest
import tokenizers

import tegula as tg
from schemas import SCHEMAS, WORD, listing, record

Grammar, GrammarMatcher = tg.llm.Grammar, tg.llm.GrammarMatcher
WORDS = [
    '{"',
    '":',
    '",',
    '"}',
    '"]',
    "},",
    "true",
    "null",
    " a",
    "ab",
    "abc",
    "tiles",
    " tile" * 3,
    "a" * 20,
    "b" * 40,
]
WORDS += ["12", "0.", "-1", "\\n", '\\"', "\\u00", "瓦", "瓦瓦瓦瓦瓦", ", ", "\n  ", "<end>"]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    level = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokens = [*sorted(level.alphabet()), *(level.pre_tokenize_str(word)[0][0] for word in WORDS[:-1])]
    made = tokenizers.Tokenizer(tokenizers.models.BPE({token: i for i, token in enumerate(tokens)}, []))
    made.pre_tokenizer, made.decoder = level, tokenizers.decoders.ByteLevel()
    made.add_special_tokens(WORDS[-1:])
    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    made.save(str(path))
    return tg.llm.Tokenizer(path)


def wander(grammar, tokenizer, rng):
    """A text of random allowed tokens, with a liking for those that close something."""
    end = tokenizer.token_to_id("<end>")
    closing = {end, *map(tokenizer.token_to_id, '"]}')}
    matcher, tokens = GrammarMatcher(grammar, tokenizer, [end]), []
    while end not in tokens[-1:]:
        allowed = matcher.allowed_tokens(tokenizer.vocab_size)
        assert (end in allowed) == matcher.can_end
        assert (allowed == [end]) == matcher.is_complete
        refused = rng.choice([token for token in range(tokenizer.vocab_size + 1) if token not in allowed])
        assert not matcher.accept(refused)
        eager = [token for token in allowed if token in closing]
        tokens.append(rng.choice(eager if eager and rng.random() < 0.3 else allowed))
        assert matcher.accept(tokens[-1])
    return tokenizer.decode(tokens[:-1])


@pytest.mark.parametrize("name", SCHEMAS)
def test_whatever_the_masks_allow_is_valid(name, tokenizer):
    grammar, rng = Grammar.json_schema(SCHEMAS[name]), random.Random(0)
    validator = jsonschema.Draft202012Validator(SCHEMAS[name], format_checker=jsonschema.FormatChecker())
    texts = {wander(grammar, tokenizer, rng) for _ in range(25)}
    for text in texts:
        validator.validate(json.loads(text))
    assert len(texts) > 1


@pytest.mark.parametrize("longest", [3, 4, 7, 15, 19, 20, 39, 40, 5000])
def test_a_mask_has_every_token_that_fits(longest, tokenizer):
    grammar = Grammar.json_schema({"type": "string", "maxLength": longest})

    def inside():
        matcher = GrammarMatcher(grammar, tokenizer)
        assert matcher.accept(tokenizer.token_to_id('"'))
        return matcher

    size = tokenizer.vocab_size
    assert inside().allowed_tokens(size) == [token for token in range(size) if inside().accept(token)]


VALUES = [
    None,
    True,
    0,
    3,
    9,
    10,
    -7,
    -126,
    1001,
    0.5,
    -0.25,
    1.5,
    "",
    "red",
    "abc",
    "abcdefg",
    "xaab",
    "c",
    '12-"',
    "\x01😀",
]
VALUES += [[], ["ab"], ["ab", "abcde"], [0.5, -0.125], [7, -119], [1, "a"], [1, "a", None, True], [1, "a", 2], {}]
VALUES += [{"b": True}, {"a": 1, "b": 2}, {"a": 3, "c": ""}, {"kind": "fox"}, {"kind": "cat"}, {"next": {"next": None}}]
VALUES += [{"name": "x", "age": 3, "member": False}, {"value": 1, "children": [{"value": 2, "children": []}]}]


@pytest.mark.parametrize("name", ["anything", "enum", "narrowed_enum", "lengths", "numbers", "tree", "tagged"])
def test_usual_spellings_of_valid_values_match(name):
    schema = SCHEMAS[name]
    grammar, validator = Grammar.json_schema(schema), jsonschema.Draft202012Validator(schema)
    for value, style in itertools.product(VALUES, [{}, {"indent": 2}, {"separators": (",", ":")}]):
        assert grammar.matches(json.dumps(value, **style)) == validator.is_valid(value), value


@pytest.mark.parametrize("keyword", ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"])
def test_bounds_are_exact(keyword):
    numbers = [sign * size for sign in (1, -1) for size in (0, 0.001, 0.1, 0.15, 1, 9.99, 10, 10.01, 99, 105, 2**62)]
    for bound in [*numbers, 1e300, -1e-300]:
        schema = {"type": "number", keyword: bound}
        validator = jsonschema.Draft202012Validator(schema)
        if not (valid := [number for number in numbers if validator.is_valid(number)]):
            continue
        grammar = Grammar.json_schema(schema)
        assert [number for number in numbers if grammar.matches(str(number))] == valid, bound


@pytest.mark.parametrize(("least", "most"), [(0, 64), (65, 65), (3, 200), (130, 4300), (5000, 2**40)])
def test_long_counts_are_exact(least, most):
    strings = Grammar.json_schema({"type": "string", "minLength": least, "maxLength": most})
    lists = Grammar.json_schema(listing({"const": 0}, least, most))
    for size in {max(edge + step, 0) for edge in (least, min(most, 6000), 64, 128, 4096) for step in (-1, 0, 1)}:
        assert strings.matches(json.dumps("é" * size)) == lists.matches(str([0] * size)) == (least <= size <= most)


def test_formats(tokenizer):
    rng = random.Random(0)
    for name, parse in {
        "date": date.fromisoformat,
        "ipv4": ipaddress.IPv4Address,
        "ipv6": ipaddress.IPv6Address,
    }.items():
        grammar = Grammar.json_schema({"type": "string", "format": name})
        for _ in range(30):
            parse(json.loads(wander(grammar, tokenizer, rng)))
    dates = Grammar.json_schema({"type": "string", "format": "date"})
    assert [dates.matches(f'"{year}-02-29"') for year in (1900, 2000, 2023, 2024)] == [False, True, False, True]


@pytest.mark.parametrize(
    "pattern",
    [
        r"(a|ab)*b?",
        r"^a{2,3}$|b{2,}",
        r"[^a\d]+1",
        r"(?:a?){2}(?P<x>瓦|\x31)",
        r"\w\W?",
        r"(^a|b)(1$|-)a?",
        r"[-a]{|[a-].",
    ],
)
def test_regular_expressions(pattern, tokenizer):
    grammar, rng = Grammar.regex(pattern), random.Random(0)
    for size in range(5):
        for text in map("".join, itertools.product("ab1-{" + "瓦" * ("\\w" not in pattern), repeat=size)):
            assert grammar.matches(text) == bool(re.fullmatch(pattern, text)), text
    for _ in range(10):
        assert re.fullmatch(pattern, wander(grammar, tokenizer, rng))


def test_special_tokens_are_not_text(tokenizer):
    matcher = GrammarMatcher(Grammar.regex("<end>|.*"), tokenizer)
    assert not matcher.accept(tokenizer.token_to_id("<end>"))


def test_ambiguity_and_length_stay_cheap(tokenizer):
    assert Grammar.json_schema(SCHEMAS["linked"]).matches('{"next":' * 300 + "null" + ',"tag":1}' * 300)
    # Each character makes new states, so the matcher outgrows its cache several times.
    matcher = GrammarMatcher(Grammar.json_schema(record(a=listing(WORD | {"maxLength": 20_000}))), tokenizer)
    assert all(map(matcher.accept, tokenizer.encode('{"a":["' + "x" * 20_000)))
    assert not matcher.accept(tokenizer.token_to_id("x"))
    assert all(map(matcher.accept, tokenizer.encode('"]}')))
    assert matcher.is_complete


def test_large_classes_are_exact_and_cheap(tokenizer):
    letters = Grammar.regex(r"\p{L}")
    for code in [*range(0x800), *range(0x800, 0xD800, 37), *range(0x10000, 0x11000, 37), 0x10FFFF]:
        if unicodedata.category(chr(code)) != "Cn":  # Python may have an older Unicode.
            assert letters.matches(chr(code)) == chr(code).isalpha(), code
    many = Grammar.regex(r"[\p{L} ]{1,40}\W")
    assert tokenizer.encode("瓦")[0] in GrammarMatcher(many, tokenizer).allowed_tokens(tokenizer.vocab_size)


def test_references_to_one_schema_share_its_rule():
    named = record([], **{f"p{i}": {"$ref": "#/$defs/big", "title": "A"} for i in range(300)})
    schema = named | {"$defs": {"big": {"enum": [f"value {i}" for i in range(1000)]}}}
    assert Grammar.json_schema(schema).matches('{"p299": "value 999"}')


def read_many_times(schema, choices=12):
    return {"allOf": [{"anyOf": [{"title": "a"}, {"title": "b"}]}] * choices + [{"anyOf": [schema]}]}


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (record(a={"not": {}}), "#/properties/a/not.*cannot be enforced"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"contains": {}}, "contains"),
        ({"if": {}, "then": False}, "#/if"),
        ({"patternProperties": {"a": {}}}, "patternProperties"),
        ({"dependentRequired": {"a": ["b"]}}, "dependentRequired"),
        ({"minProperties": 2}, "minProperties"),
        ({"type": "number", "multipleOf": 0.1}, "multipleOf"),
        ({"type": "string", "format": "iri"}, "format.*iri"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf.*use anyOf"),
        ({"$ref": "other.json"}, r"\$ref.*into this schema"),
        ({"$ref": "#/$defs/absent"}, "the place of a schema"),
        ({"anyOf": [{"$ref": "#"}]}, "reference to itself"),
        ({"pattern": "(?=a)"}, "look-around"),
        ({"pattern": r"(a)\1"}, "backreference"),
        ({"pattern": "(a"}, "not valid"),
        ({"type": "text"}, "#/type must be null, boolean"),
        (record(a={"$ref": "#"}), "no text can be generated"),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "no text can be generated"),
        ('{"type": "string", "type": "null"}', "twice"),
        (nested(64), "deeper than 64"),
        ({"description": "x" * 300_000}, "limit is 262144"),
        ({"pattern": "((a{1000}){1000}){1000}"}, "too large"),
        (read_many_times({}, 40), "too large"),
        (read_many_times({"type": ["null"] * 20_000}), "too large"),
        (read_many_times({"type": "string", "pattern": f"[{'a' * 200_000}]"}), "too large"),
        (read_many_times({"$ref": "#/" + "k" * 100_000}) | {"k" * 100_000: {}}, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(schema, message):
    start = time.process_time()
    with pytest.raises(tg.Error, match=message):
        Grammar.json_schema(schema)
    assert time.process_time() - start < 5


def test_a_keyword_without_effect_is_not_refused():
    assert Grammar.json_schema({"type": "integer", "format": "int32", "uniqueItems": True, "x-note": 1}).matches("1")

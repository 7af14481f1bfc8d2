"""JSON schemas that between them use every keyword that grammars enforce."""


def record(required=None, **properties):
    return {"type": "object", "properties": properties, "required": [*properties] if required is None else required}


def listing(items, least=0, most=3):
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


WORD = {"type": "string", "maxLength": 6}
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
FORMATS = ["date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"]

SCHEMAS = {
    "anything": {},
    "record": record(name=WORD, age=DIGIT, member={"type": "boolean"}) | {"additionalProperties": False},
    "optional": record(["b"], a=DIGIT, b={"type": ["null", "boolean"]}, c=WORD, **{'"瓦\n': DIGIT}),
    "map": {"additionalProperties": DIGIT, "propertyNames": {"pattern": "^[ab]{1,2}$"}, "maxProperties": 3},
    "open": record([], a=WORD) | {"additionalProperties": DIGIT, "propertyNames": {"enum": ["a", "aa", "b"]}},
    "not_empty": record([], a=DIGIT, b=DIGIT) | {"minProperties": 1, "maxProperties": 2},
    "enum": {"enum": ["red", 'say "瓦"', 1.5, None, [1, {"a": True}], 2**64 - 1]},
    "narrowed_enum": {"enum": ["a", "abc", 1, 7, None], "type": ["string", "integer"], "minLength": 2, "maximum": 5},
    "lengths": listing({"type": "string", "minLength": 2, "maxLength": 4}, 1, 2),
    "pattern": {"type": "string", "pattern": r'^(\d{2}|[^\w\s])-["\\\n]\S?$', "minLength": 4},
    "unanchored": {"type": "string", "pattern": "a+b|^c", "maxLength": 5},
    "formats": listing({"anyOf": [{"type": "string", "format": name, "maxLength": 40} for name in FORMATS]}, 1, 2),
    "integers": listing({"type": "integer", "exclusiveMinimum": -120.5, "maximum": 1005, "multipleOf": 7}, 1),
    "fractions": listing({"type": "number", "exclusiveMinimum": -0.25, "exclusiveMaximum": 1}, 1),
    "numbers": listing({"type": "number"}, 2, 2),
    "tuple": {
        "prefixItems": [DIGIT, WORD, {"const": None}],
        "items": {"type": "boolean"},
        "minItems": 2,
        "maxItems": 5,
    },
    "tree": {
        "$defs": {"a/node": record(["value"], value=DIGIT, children=listing({"$ref": "#/$defs/a~1node"}, 0, 2))},
        "$ref": "#/$defs/a~1node",
    },
    "linked": {"anyOf": [{"type": "null"}, record(next={"$ref": "#"}), record(next={"$ref": "#"}, tag=DIGIT)]},
    "tagged": {"oneOf": [record(kind={"const": "cat"}, lives=DIGIT), record(kind={"enum": ["dog", "fox"]}), WORD]},
    "merged": {
        "allOf": [record(["a"], a={"minimum": 3}, b=False), record([], a=DIGIT, c=WORD)],
        "anyOf": [{"required": ["b"]}, {"required": ["c"]}],
    },
}

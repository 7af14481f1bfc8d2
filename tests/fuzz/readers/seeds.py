"""Small files for each reader's fuzzer to start from."""

import io
import json
import random
import struct
from pathlib import Path

import numpy as np

ARRAYS = {"a": np.arange(6, dtype=np.float32).reshape(2, 3), "b": np.array([True, False]), "c": np.zeros((0, 2), int)}
EXTREMES = [0, 1, -1, 2, 3, -2, 9, 2**15, 2**31 - 1, 2**31, -(2**31), 2**32 + 1, 2**62, 2**63 - 1, -(2**63)]


def safetensors(scratch):
    from safetensors.numpy import save

    return [save(ARRAYS, {"format": "np"}), *(save({name: array}) for name, array in ARRAYS.items())]


def numpy(scratch):
    for array in [*ARRAYS.values(), np.asfortranarray(ARRAYS["a"].astype(">i2"))]:
        for save in [np.save, np.savez, np.savez_compressed]:
            save(file := io.BytesIO(), array)
            yield file.getvalue()
    # The records with which an archive of more than 4 GiB ends.
    body, end = file.getvalue()[:-22], file.getvalue()[-22:]
    size, start = struct.unpack("<II", end[12:20])
    wide = struct.pack("<4sQHHIIQQQQ", b"PK\6\6", 44, 45, 45, 0, 0, 1, 1, size, start)
    yield body + wide + struct.pack("<4sIQI", b"PK\6\7", 0, len(body), 1) + end


def gguf(scratch):
    import gguf_files

    metadata = {"llama.block_count": 1, "llama.rope.freq_base": 1e4, "tokens": ["a", "b"], "nested": [[1, 2], [3]]}
    for kind in gguf_files.QUANTISED:
        tensors = {"w": (kind, gguf_files.random_blocks(kind, (1, 256))), "a": ARRAYS["a"]}
        yield gguf_files.write(scratch / "seed.gguf", tensors, metadata).read_bytes()


def gguf_model(scratch):
    import gguf_files

    sizes = {"context_length": 9, "embedding_length": 4, "feed_forward_length": 4, "block_count": 1, "expert_count": 2}
    sizes |= {"expert_used_count": 1, "attention.head_count": 2, "attention.layer_norm_rms_epsilon": 1e-5}
    common = {f"llama.{key}": value for key, value in sizes.items()}
    common |= {"general.sampling.top_k": 5, "tokenizer.chat_template": "{{ bos_token }}"}
    tensors = {"token_embd.weight": np.ones((5, 4), np.float32), "rope_freqs.weight": np.ones(1, np.float32)}
    tokens = ["<s>", "a", "t", "at", "ata"]
    pieces = [*tokens, *(f"<0x{byte:02X}>" for byte in range(256))]
    for keys in [
        {"model": "gpt2", "pre": "qwen2", "tokens": tokens, "token_type": [3, 1, 1, 1, 4], "merges": ["a t"]},
        {"model": "llama", "tokens": pieces, "scores": [-float(i) for i in range(len(pieces))]},
    ]:
        named = {f"tokenizer.ggml.{key}": value for key, value in (keys | {"bos_token_id": 0}).items()}
        yield gguf_files.write(scratch / "seed.gguf", tensors, common | named).read_bytes()


def tokenizer(scratch):
    import tokenizer_files as files

    config = {
        "bos_token": {"content": "a"},
        "added_tokens_decoder": {"9": {"content": "<x>"}},
        "chat_template": "{{1}}",
    }
    trained = [*map(files.train, files.PIPELINES), *map(files.train_sentencepiece, [None, "first"])]
    for settings in (json.loads(each.to_str()) for each in trained):
        model = settings["model"]
        model["merges"] = model["merges"][:4]
        kept = {token for a, b in model["merges"] for token in (a, b, a + b)} | {"<unk>", "a", "e", "Ġ"}
        model["vocab"] = {key: i for key, i in model["vocab"].items() if key in kept or key.startswith("<0x")}
        settings["added_tokens"] = settings["added_tokens"][-5:]
        parts = [json.dumps(part, ensure_ascii=False, separators=(",", ":")) for part in (settings, config)]
        yield "\0".join([*parts, files.TEXTS[-1] + files.TEXTS[2]]).encode()


def template(scratch):
    from test_chat_template import TEMPLATES

    return [text.encode() for text in TEMPLATES.values()]


def config(scratch):
    from llm.tiny_models import MODELS

    sampling = {"do_sample": True, "top_k": 5, "top_p": 0.5, "eos_token_id": [1, 2], "max_new_tokens": 9}
    for model_type, settings in MODELS.values():
        yield json.dumps({"model_type": model_type, "dtype": "float16", **settings, **sampling}).encode()


def request(scratch):
    from reply_formats import TOOLS

    shared = {
        "model": "m",
        "n": 2,
        "seed": -1,
        "stop": ["a"],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    shared |= {"temperature": 0.5, "top_k": 5, "top_p": 1, "min_p": 0, "logit_bias": {"1": -2}, "max_tokens": 9}
    shared |= {"presence_penalty": 1, "frequency_penalty": 1, "repetition_penalty": 1, "no_repeat_ngram_size": 2}
    call = {"id": "a", "type": "function", "function": {"name": "now", "arguments": "{}"}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "瓦"}], "name": "a"},
        {"role": "assistant", "content": None, "tool_calls": [call], "reasoning_content": "a", "refusal": "a"},
        {"role": "tool", "content": "a", "tool_call_id": "a"},
    ]
    bodies = [
        {"messages": messages, "logprobs": True, "top_logprobs": 2, "modalities": ["text"], **shared},
        {"messages": messages, "tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "now"}}},
        {"messages": messages[2:], "tool_choice": "none", "reasoning_effort": "low", "chat_template_kwargs": {"a": 1}},
        {"prompt": ["a", [1, 2]], "echo": True, "best_of": 2, "suffix": "", **shared},
        {"prompt": [1], "logprobs": 1, "response_format": {"type": "regex", "regex": "a+"}},
        {"prompt": "a", "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "null"}}}},
        {"input": ["a"], "dimensions": 2, "encoding_format": "base64", "prompt_name": "query", "user": "a"},
    ]
    return [json.dumps(body).encode() for body in bodies]


def schema(scratch):
    from schemas import SCHEMAS

    older = {"items": [{"minimum": 1, "exclusiveMinimum": True}], "additionalItems": False, "uniqueItems": False}
    return [json.dumps(each).encode() for each in [*SCHEMAS.values(), older]]


def regex(scratch):
    patterns = [r"^(?:a|瓦){2,5}?[^\d\-x-z]*$", r"(?<n>\p{Lu}\P{N})+\S?", r"\x41\u{1F600}\ud83d\ude00[\w\s\b]{3,}|.\0"]
    return [pattern.encode() for pattern in patterns]


def onnx(scratch):
    """ONNX's node tests with their inputs as constants, which loading folds; and each with one number gone wrong."""
    import onnx
    from onnx.backend.test.loader import load_model_tests

    rng = random.Random(0)
    for case in load_model_tests(kind="node"):
        model = onnx.load(Path(case.model_dir, "model.onnx"))
        if not all(value.type.HasField("tensor_type") for value in model.graph.input):
            continue
        for i, value in enumerate(model.graph.input):
            model.graph.initializer.append(onnx.load_tensor(Path(case.model_dir, f"test_data_set_0/input_{i}.pb")))
            model.graph.initializer[-1].name = value.name
        del model.graph.input[:]
        if model.ByteSize() < 4000 and "expanded" not in case.name:
            yield model.SerializeToString()
            yield from (_spoiled(model, rng).SerializeToString() for _ in range(4))
    yield onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18, "own": 1]>
        g (float[n] x, bool c) => (float[n] y) { y = own.f<k = 1>(x, c) }
        <domain: "own", opset_import: ["": 18]> f <k> (a, c) => (b) { b = If(c) <
            then_branch = t () => (u) { u = Softmax<axis: int = @k>(a) }, else_branch = e () => (v) { v = Neg(a) }> }
        """).SerializeToString()


def _spoiled(original, rng):
    """Changing bytes at random seldom keeps protobuf's lengths right."""
    model = type(original).FromString(original.SerializeToString())
    node, tensors = model.graph.node[0], model.graph.initializer
    attributes = [attribute for attribute in node.attribute if attribute.ints or attribute.HasField("i")]
    lists = [tensor for tensor in tensors if tensor.data_type == tensor.INT64 and tensor.raw_data]
    if attributes and rng.random() < 0.5:
        attribute = rng.choice(attributes)
        if attribute.ints:
            attribute.ints[rng.randrange(len(attribute.ints))] = rng.choice(EXTREMES)
        else:
            attribute.i = rng.choice(EXTREMES)
    elif lists and rng.random() < 0.6:
        tensor = rng.choice(lists)
        values = np.frombuffer(tensor.raw_data, np.int64).copy()
        values[rng.randrange(len(values))] = rng.choice(EXTREMES)
        tensor.raw_data = values.tobytes()
    elif tensors:
        tensor = rng.choice(tensors)
        extents = [rng.choice([0, 1, 2, 3, 5]) for _ in range(rng.randrange(6))]
        tensor.dims[:] = rng.choice([extents, [n * (rng.random() < 0.6) for n in tensor.dims]])
        tensor.data_type, size = rng.choice([(tensor.FLOAT, 4), (tensor.FLOAT, 4), (tensor.INT64, 8), (tensor.BOOL, 1)])
        tensor.raw_data = bytes(size * int(np.prod(tensor.dims)))
    return model


READERS = [safetensors, numpy, gguf, gguf_model, tokenizer, template, config, onnx, request, schema, regex]
SEEDS = {seeds.__name__: seeds for seeds in READERS}

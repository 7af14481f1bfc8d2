"""The manual's pages, their blocks of code, and stand-ins for the files and the models that those name."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tegula as tg

ROOT = Path(__file__).parents[2]
# The package is built into <build>/python/tegula.
BUILD = Path(tg.__file__).parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass
class Block:
    line: int
    code: str


def blocks(page, language):
    text = PAGES[page].read_text()
    found = re.finditer(rf"^```{language}\n(.*?)^```", text, re.M | re.S)
    return [Block(text.count("\n", 0, match.start(1)) + 1, match[1]) for match in found]


def write_onnx_model(path):
    from onnx import parser, save

    text = """<ir_version: 10, opset_import: ["": 21]>
              model (float[batch, 4] x) => (float[batch, 4] y) { y = Softmax(x) }"""
    save(parser.parse_model(text), path)


def cached_snapshot(path):
    """The folder of the model of that name, in the hub's cache beside `path`."""
    commit = "0" * 40
    repository = path.parents[1] / "hub" / f"models--{path.parent.name}--{path.name}"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    return repository / "snapshots" / commit


def write_chat_model(path):
    """A tiny Llama with random weights and short replies."""
    from llm.tiny_models import MODELS, build, save_tokenizer

    snapshot = cached_snapshot(path)
    build(*MODELS["llama3"]).save_pretrained(snapshot)
    save_tokenizer(snapshot)
    (snapshot / "generation_config.json").write_text(json.dumps({"max_new_tokens": 8}))


def write_embedding_model(path):
    from embedding_models import save_encoder

    save_encoder(cached_snapshot(path))


X = np.arange(8, dtype=np.float32).reshape(2, 4)
# What a reader would bring.
STAND_INS = {
    "model.onnx": write_onnx_model,
    "x.npy": lambda path: np.save(path, X),
    "all.npz": lambda path: np.savez(path, x=X),
    CHAT_MODEL: write_chat_model,
    "sentence-transformers/all-MiniLM-L6-v2": write_embedding_model,
}


def furnish(folder, code):
    """Puts in `folder` what `code` names, and gives the environment variables that keep the hub out of it."""
    for name, write in STAND_INS.items():
        if name in code:
            write(folder / name)
    return {"HF_HUB_CACHE": str(folder / "hub"), "HF_HUB_OFFLINE": "1"}

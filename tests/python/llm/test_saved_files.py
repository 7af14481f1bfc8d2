"""A model's folder as editors, other systems and other versions of transformers leave it."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import transformers
from tiny_models import MODELS, SIZES, build, random_ids, save_tokenizer

import tegula as tg

IDS = random_ids(1, 9).numpy()


@pytest.fixture
def folder(zoo, tmp_path):
    """One with every kind of file: it is in shards, and has a tokenizer."""
    copy = shutil.copytree(zoo.folder("qwen2"), tmp_path / "model")
    save_tokenizer(copy)
    return copy


def text_files(folder):
    files = sorted(folder.glob("*.json"))
    assert len(files) == 5
    return files


def reply(folder):
    session = tg.llm.Session(tg.llm.load(folder, device="cpu"))
    completion = session.chat("Grüße\n", max_tokens=4).finish()
    return completion.prompt_tokens, completion.tokens


def test_a_byte_order_mark_and_crlf(folder):
    clean = reply(folder)
    for path in text_files(folder):
        text = json.dumps(json.loads(path.read_text()), indent=2, ensure_ascii=False)
        path.write_text(text + "\n", "utf-8-sig", newline="\r\n")
    assert reply(folder) == clean


def test_utf16_is_named(folder):
    for path in text_files(folder):
        clean = path.read_bytes()
        path.write_text(clean.decode(), "utf-16")
        with pytest.raises(tg.Error, match=f"{path.name} is not UTF-8"):
            reply(folder)
        path.write_bytes(clean)


@pytest.mark.parametrize("name", ["mes modèles (1) 瓦", os.fsdecode(b"latin mod\xe8les")], ids=["utf8", "latin1"])
def test_spaces_and_accents_in_the_path(folder, name):
    clean = reply(folder)
    assert reply(f"{folder.rename(folder.parent / name)}/") == clean


def logits(folder):
    return tg.llm.load(folder, device="cpu")(tg.asarray(IDS, device="cpu")).tolist()


@pytest.mark.parametrize("keep", [0, 1], ids=["truncated", "overwritten"])
def test_a_loaded_model_outlives_its_files(folder, keep, device):
    def run(model):
        return model(tg.asarray(IDS, device=device)).tolist()

    want = run(tg.llm.load(folder, device=device))
    model = tg.llm.load(folder, device=device)
    for path in folder.iterdir():
        path.write_bytes(bytes(keep * path.stat().st_size))
    assert run(model) == want
    assert model.tokenizer.decode(model.tokenizer.encode("Rome")) == "Rome"


def test_loading_holds_the_weights_once(tmp_path):
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 12}
    build("llama", SIZES | sizes).save_pretrained(tmp_path)
    script = """if True:
        import re, sys, tegula as tg
        def peak():
            return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        tg.ones(1, device="cpu").tolist()
        before = peak()
        model = tg.llm.load(sys.argv[1], device="cpu")
        print((peak() - before) / model.nbytes)
    """
    assert float(subprocess.check_output([sys.executable, "-c", script, tmp_path])) < 1.25


@pytest.mark.parametrize("name", MODELS)
def test_each_missing_setting_has_the_default_of_transformers(zoo, name, tmp_path):
    folder = shutil.copytree(zoo.folder(name), tmp_path / "model")
    path = folder / "config.json"
    clean = json.loads(path.read_text())

    def outcome(settings):
        path.write_text(json.dumps(settings))
        try:
            return logits(folder)
        except tg.Error as error:
            return str(error)

    for key in sorted(clean.keys() - {"model_type"}):
        rest = {other: clean[other] for other in clean if other != key}
        got = outcome(rest)
        # Null is as good as missing, but for a window, where it means none.
        assert key == "sliding_window" or outcome(rest | {key: None}) == got, key
        if isinstance(got, str):
            assert key in got or "the weight" in got, (key, got)
            continue
        spelled_out = json.loads(transformers.AutoConfig.for_model(**rest).to_json_string(use_diff=False))
        assert outcome(spelled_out) == got, key

import hashlib
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import pytest

import tegula as tg
from mock_hub import MockHub, git_blob_hash
from oracle import full_disk, read_only

MODEL = "owner/model"
WEIGHTS = random.Random(0).randbytes(2_000_000)
NEEDED = {"config.json": b"{}", "tokenizer.json": b"[1]", "tokenizer_config.json": b"[2]", "model.safetensors": WEIGHTS}


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "hôme dir" / "hub"


@pytest.fixture
def hub(cache, monkeypatch):
    mock = MockHub(NEEDED | {"pytorch_model.bin": b"unwanted"})
    for name in (
        "HF_HUB_CACHE",
        "HUGGINGFACE_HUB_CACHE",
        "HF_HUB_OFFLINE",
        "TRANSFORMERS_OFFLINE",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN",
        "HF_TOKEN",
        "HUGGING_FACE_HUB_TOKEN",
        "HF_TOKEN_PATH",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", str(cache.parent))
    monkeypatch.setenv("HF_ENDPOINT", mock.front.url + "/")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    yield mock
    mock.close()


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_fails(code, message, name=MODEL, **options):
    with pytest.raises(tg.Error, match=message) as caught:
        tg.hub.resolve(name, **options)
    assert caught.value.code == tg.ErrorCode[code]


def test_downloads_what_is_needed_once(hub):
    progress = []
    folder = tg.hub.resolve(MODEL, on_progress=progress.append)
    assert contents(folder) == NEEDED
    assert (progress[-1].file, progress[-1].received, progress[-1].total) == ("model.safetensors", 2_000_000, 2_000_000)
    hub.front.requests.clear()
    assert tg.hub.resolve(MODEL) == folder
    assert [request.command for request in hub.front.requests] == ["HEAD"]
    assert tg.hub.resolve(MODEL, revision=hub.commit) == folder
    assert len(hub.front.requests) == 1


def test_tokenizer_alone(hub):
    assert set(contents(tg.hub.resolve("owner/renamed", weights=False))) == {"tokenizer.json", "tokenizer_config.json"}


def test_shards(hub):
    shards = {"a 1.safetensors": b"one", "parts/b.safetensors": b"two"}
    del hub.files["model.safetensors"]
    index = json.dumps({"weight_map": {name: name for name in shards}}).encode()
    hub.files |= shards | {"model.safetensors.index.json": index}
    assert contents(tg.hub.resolve(MODEL, revision="refs/pr/1")).items() >= shards.items()

    hub.commit = "2" * 40
    hub.files["model.safetensors.index.json"] = b'{"weight_map": {"w": "../w.safetensors"}}'
    assert_fails("invalid_file", "outside the model's folder")


def test_huggingface_hub_reads_our_cache(hub, cache):
    folder = tg.hub.resolve(MODEL)
    assert huggingface_hub.snapshot_download(MODEL, cache_dir=cache, local_files_only=True) == folder
    missing = huggingface_hub.try_to_load_from_cache(MODEL, "chat_template.jinja", cache_dir=cache)
    assert missing is huggingface_hub._CACHED_NO_EXIST
    report = huggingface_hub.scan_cache_dir(cache)
    assert (report.warnings, report.size_on_disk) == ([], sum(map(len, NEEDED.values())))


def test_we_read_its_cache(hub, tmp_path, monkeypatch):
    for name in NEEDED:
        path = huggingface_hub.hf_hub_download(MODEL, name, cache_dir=tmp_path, endpoint=hub.front.url, token=False)
    hub.front.requests.clear()
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    assert tg.hub.resolve(MODEL) == str(Path(path).parent)

    hub.commit = "2" * 40
    hub.files["config.json"] = b"new"
    assert contents(tg.hub.resolve(MODEL)) == NEEDED | {"config.json": b"new"}
    assert hub.downloads() == ["config.json"]


@pytest.mark.parametrize("source", ["variable", "file"])
def test_token_goes_only_to_the_hub(hub, cache, monkeypatch, source):
    cache.mkdir(parents=True)
    (cache.parent / "token").write_bytes(b"from_file\r\n")
    if source == "variable":
        monkeypatch.setenv("HF_TOKEN", "from_variable")
    tg.hub.resolve("owner/renamed")
    assert {request.headers["Authorization"] for request in hub.front.requests} == {f"Bearer from_{source}"}
    assert {request.headers["Authorization"] for request in hub.storage.requests} == {None}


def test_the_token_can_be_kept_back(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "secret")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    tg.hub.resolve(MODEL)
    assert {request.headers["Authorization"] for request in hub.front.requests} == {None}
    hub.refusal = (401, "GatedRepo")
    assert_fails("not_found", "unset HF_HUB_DISABLE_IMPLICIT_TOKEN", "owner/gated")


@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_offline_sends_nothing(hub, monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert_fails("unavailable", f"not in the cache, and {variable} is set")
    assert not hub.front.requests


@pytest.mark.parametrize(
    "hiccup",
    [
        ("HEAD", 429, {"Retry-After": 1}),
        ("GET", 429, {"RateLimit": '"resolvers";r=0;t=1', "Retry-After": 0}),
        ("storage", 503, {}),
    ],
)
def test_waits_for_a_busy_hub(hub, hiccup):
    hub.hiccups, start = [hiccup], time.monotonic()
    assert contents(tg.hub.resolve(MODEL)) == NEEDED
    assert time.monotonic() - start >= 1


def test_outlasts_a_dropped_connection(hub):
    hub.hiccups = [("HEAD", 0, {}), ("GET", 0, {}), ("storage", 0, {})]
    assert contents(tg.hub.resolve(MODEL)) == NEEDED
    assert not hub.hiccups


def test_asks_again_five_times(hub):
    statuses = [408, 429, 500, 502, 504]
    hub.hiccups = [(method, status, {"Retry-After": 0}) for method in ["HEAD", "GET"] for status in statuses]
    assert contents(tg.hub.resolve(MODEL)) == NEEDED
    hub.refusal = (503, "")
    hub.front.requests.clear()
    tg.hub.resolve(MODEL)
    assert len(hub.front.requests) == 1  # The cache serves at once.
    assert_fails("unavailable", "HTTP 503", "owner/other")
    assert len(hub.front.requests) == 1 + 6


def test_a_long_wait_is_refused_or_can_be_interrupted(hub):
    hub.hiccups = [("HEAD", 429, {"Retry-After": seconds}) for seconds in [86400, 60]]
    assert_fails("unavailable", "HTTP 429.*try again in 86400 seconds")
    start = time.monotonic()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        tg.hub.resolve(MODEL)
    assert time.monotonic() - start < 10


@pytest.mark.parametrize(
    "name_content",
    [
        git_blob_hash,
        lambda content: hashlib.sha1(content).hexdigest(),
        lambda content: hashlib.sha256(content).hexdigest(),
    ],
)
def test_an_altered_small_file_never_enters_the_cache(hub, cache, name_content):
    hub.name_content, hub.altered = name_content, {"config.json": b"[]"}
    assert_fails("unavailable", "config.json arrived damaged")
    assert not list(cache.rglob("config.json"))
    hub.altered = {}
    assert contents(tg.hub.resolve(MODEL)) == NEEDED


def test_a_file_system_without_locks(hub, cache, tmp_path):
    source = "#include <errno.h>\nint flock(int file, int operation) { errno = ENOSYS; return -1; }"
    compiler = Path(sys.executable).with_name("clang")
    subprocess.run(
        [compiler, "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "no_locks.so"], input=source.encode(), check=True
    )
    hub.cut_after = 700_000
    command = [sys.executable, "-c", f"import tegula; print(tegula.hub.resolve({MODEL!r}), end='')"]
    environment = os.environ | {"LD_PRELOAD": str(tmp_path / "no_locks.so")}
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) for _ in range(2)]
    folders = [process.communicate(timeout=60)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert list(map(contents, folders)) == [NEEDED] * 2
    assert [path.name for path in cache.rglob("*") if path.suffix in (".lock", ".incomplete")] == ["probe.lock"]


def test_python_exits_while_a_thread_waits_for_the_hub(hub):
    hub.hiccups = [("HEAD", 429, {"Retry-After": 60})]
    script = f"""
import threading, time, tegula
threading.Thread(target=tegula.hub.resolve, args=[{MODEL!r}], daemon=True).start()
time.sleep(0.5)
"""
    start = time.monotonic()
    subprocess.run([sys.executable, "-c", script], check=True)
    assert time.monotonic() - start < 10


def test_an_adapter_comes_with_its_model(hub):
    hub.files["adapter_config.json"] = b"[3]"
    assert_fails("not_found", "has no adapter_model.safetensors")
    hub.commit = "2" * 40
    hub.files["adapter_model.safetensors"] = b"adapter"
    assert contents(tg.hub.resolve(MODEL)).keys() == {*NEEDED, "adapter_config.json", "adapter_model.safetensors"}


def test_resumes_by_itself(hub):
    hub.cut_after = 300_000
    assert contents(tg.hub.resolve(MODEL)) == NEEDED
    assert [request.headers["Range"] for request in hub.storage.requests][:2] == [None, "bytes=300000-"]


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_interrupted_download_leaves_no_half_file(hub, cache, monkeypatch, honours_ranges):
    def interrupt(progress):
        if progress.file == "model.safetensors":
            raise KeyboardInterrupt

    hub.cut_after = 1000
    with pytest.raises(KeyboardInterrupt):
        tg.hub.resolve(MODEL, on_progress=interrupt)
    assert not list(cache.rglob("model.safetensors"))
    with monkeypatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        assert_fails("unavailable", "not in the cache", revision=hub.commit)

    hub.cut_after, hub.honours_ranges = None, honours_ranges
    assert contents(tg.hub.resolve(MODEL)) == NEEDED
    assert hub.storage.requests[-1].headers["Range"] == "bytes=1000-"


def test_a_full_disk_is_named_and_the_download_resumes(hub, cache):
    with full_disk():
        assert_fails("io", "cannot write .*blobs")
    assert not list(cache.rglob("model.safetensors"))
    assert contents(tg.hub.resolve(MODEL)) == NEEDED
    assert hub.storage.requests[-1].headers["Range"] == "bytes=1000-"


def test_a_read_only_cache_serves_what_it_has(hub, open_folder, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(open_folder))
    folder = tg.hub.resolve(MODEL)
    with read_only(open_folder):
        assert tg.hub.resolve(MODEL) == folder
        hub.commit = "2" * 40
        assert_fails("io", f"{open_folder}.*Permission denied")
    assert contents(tg.hub.resolve(MODEL)) == NEEDED


def test_damaged_weights_never_enter_the_cache(hub, cache):
    hub.damages = True
    assert_fails("unavailable", f"safetensors arrived damaged: .*, not {hashlib.sha256(WEIGHTS).hexdigest()}")
    assert not list(cache.rglob("model.safetensors"))
    hub.damages = False
    assert contents(tg.hub.resolve(MODEL)) == NEEDED


def test_a_damaged_part_is_downloaded_again(hub, cache):
    with full_disk():
        assert_fails("io", "cannot write")
    next(cache.rglob("*.incomplete")).write_bytes(bytes(1000))
    assert contents(tg.hub.resolve(MODEL)) == NEEDED
    assert [request.headers["Range"] for request in hub.storage.requests][-2:] == ["bytes=1000-", None]


def test_processes_share_a_download(hub):
    command = [sys.executable, "-c", f"import tegula; print(tegula.hub.resolve({MODEL!r}), end='')"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [contents(process.communicate(timeout=60)[0]) for process in processes] == [NEEDED] * 2
    assert sorted(hub.downloads()) == sorted(NEEDED)


def test_gives_up_without_progress(hub):
    hub.cut_after, hub.honours_ranges = 1000, False
    assert_fails("unavailable", "cannot reach")


def test_callers_share_a_download(hub):
    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(tg.hub.resolve, [MODEL] * 4))
    assert contents(folder) == NEEDED
    assert sorted(hub.downloads()) == sorted(NEEDED)


@pytest.mark.parametrize("outage", ["offline", "down", "overloaded"])
def test_cache_serves_in_an_outage(hub, monkeypatch, outage):
    folder = tg.hub.resolve(MODEL)
    if outage == "offline":
        monkeypatch.setenv("HF_HUB_OFFLINE", "TRUE")
    elif outage == "down":
        hub.close()
    else:
        hub.refusal = (503, "")
    assert tg.hub.resolve(MODEL) == folder
    assert_fails("unavailable", "owner/other is not in the cache", "owner/other")


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (401, "RepoNotFound", r"neither a folder nor a public model .*HTTP 401.*set HF_TOKEN"),
        (401, "GatedRepo", "is gated.*accept its terms"),
        (403, "", "denies access.*HTTP 403"),
        (404, "RevisionNotFound", 'no revision "main"'),
        (404, "", "neither a folder nor a model.*HTTP 404"),
    ],
)
def test_refusals(hub, status, code, message):
    hub.refusal = (status, code)
    assert_fails("not_found", message)


def test_gguf_file_by_its_quantization(hub, monkeypatch):
    wanted = {
        "Q4_K_M": "m-Q4_K_M.gguf",
        "q4_k": "m.Q4_K.gguf",
        "F16": "m_f16.gguf",
        "Q8_0": "Q8_0/m-00001-of-00002.gguf",
    }
    others = [
        "m-BF16.gguf",
        "mmproj-F16.gguf",
        "Q8_0/m-00002-of-00002.gguf",
        "a-Q6_K.gguf",
        "b-Q6_K.gguf",
        "../Q2_K.gguf",
    ]
    hub.files = {name: name.encode() for name in [*wanted.values(), *others]}
    paths = {tag: Path(tg.hub.resolve(f"{MODEL}:{tag}")) for tag in wanted}
    assert {tag: path.read_text() for tag, path in paths.items()} == wanted
    assert set(contents(paths["F16"].parent)) == {*wanted.values(), others[2]}
    assert_fails("not_found", "has no GGUF file in Q2_K; it has Q8_0/m-00001", f"{MODEL}:Q2_K")
    assert_fails("invalid_argument", "several files in Q6_K: a-Q6_K.gguf, b-Q6_K.gguf", f"{MODEL}:Q6_K")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert {tag: Path(tg.hub.resolve(f"{MODEL}:{tag}")) for tag in wanted} == paths
    assert_fails("unavailable", "is not in the cache", f"{MODEL}:BF16")


def test_gguf_file(hub, monkeypatch):
    parts = {f"Q4/tiny-0000{i}-of-00002.gguf": b"GGUF" * i for i in (1, 2)}
    hub.files = parts | {"other.gguf": b"unwanted"}
    name = f"{MODEL}/{min(parts)}"
    path = Path(tg.hub.resolve(name))
    assert (path.read_bytes(), contents(path.parents[1])) == (b"GGUF", parts)
    assert tg.hub.resolve(path) == str(path)
    assert_fails("not_found", "has no absent.gguf", f"{MODEL}/absent.gguf")
    assert_fails("not_found", "a GGUF file is named as owner/model/FILE.gguf")
    for local in ("absent.gguf", "models/absent.gguf", "/a/b/absent.gguf", f"{MODEL}/../absent.gguf"):
        assert_fails("not_found", "neither a file nor a name", local)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert tg.hub.resolve(name) == str(path)


def test_model_without_safetensors(hub):
    del hub.files["model.safetensors"]
    assert_fails("not_found", "has no model.safetensors")


@pytest.mark.parametrize("field", ["commit", "etag"])
def test_names_from_the_server_stay_in_the_cache(hub, cache, field):
    setattr(hub, field, "../../escaped")
    assert_fails("unavailable", "does not answer as a model hub")
    assert not cache.exists()


def test_paths_never_reach_the_hub(hub, tmp_path):
    assert tg.hub.resolve(str(tmp_path)) == str(tmp_path)
    for name in ("", "./absent", "/absent", "a/b/c", "a/..", "my model"):
        assert_fails("not_found", "neither a folder nor a name", name)
    assert_fails("invalid_argument", "is a file", __file__)
    assert_fails("invalid_argument", "is not a branch", revision="../x")
    assert not hub.front.requests

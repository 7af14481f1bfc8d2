"""The JavaScript module and the page, as their users meet them."""

import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import tegula as tg
import tegula.lang as tl

TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)
STATUS = "document.querySelector('#status').textContent"


@pytest.fixture(scope="module")
def lookup(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("lookup"), tg.asarray(TABLE, device="cpu")
    ids = tg.zeros(2, dtype=tg.int64, device="cpu")
    tg.export_web(folder, lambda ids, scale: {"rows": tg.take(table, ids, 0) * scale}, ids, 1.0)
    return folder


GOOD = "const good = { ids: BigInt64Array.of(3n, -4n), scale: Float32Array.of(2) };"
ROWS = (2 * TABLE[[3, 0]]).ravel().tolist()


def test_an_index_out_of_range_fails_its_own_run_alone(browser, lookup):
    script = """
        const model = await load();
        const bad = model.run({ ...good, ids: BigInt64Array.of(0n, -(2n ** 40n)) });
        const [message, { rows }] = await Promise.all([failure(bad), model.run(good)]);
        model.destroy();
        return [message, [...rows.data], model.inputs, await failure(model.run(good))];"""
    message, rows, inputs, afterwards = browser.script(lookup, GOOD + script)
    with pytest.raises(tg.Error) as native:
        tg.take(tg.asarray(TABLE, device="cpu"), tg.asarray([0, -(2**40)], device="cpu"), 0).numpy()
    assert (message, rows) == (f"out_of_range: {native.value}", ROWS)
    assert inputs == [
        {"name": "ids", "dtype": "int64", "shape": [2]},
        {"name": "scale", "dtype": "float32", "shape": []},
    ]
    assert afterwards == "invalid_argument: the model has been destroyed"


def test_wrong_inputs(browser, lookup):
    faults = {
        "{ ...good, Ids: good.ids }": "there is no input 'Ids'",
        "{ ids: good.ids }": "the input 'scale' is missing",
        "{ ...good, ids: Int32Array.of(0, 1) }": "the input 'ids' has type Int32Array, not BigInt64Array",
        "{ ...good, ids: [0n, 1n] }": "the input 'ids' does not have type BigInt64Array",
        "{ ...good, scale: null }": "the input 'scale' does not have type Float32Array",
        "{ ...good, ids: new BigInt64Array(3) }": "the input 'ids' has 3 elements, not 2",
        "{ ...good, ids: { data: good.ids, shape: [1, 2] } }": "the input 'ids' has shape [1, 2]",
        "{ ...good, ids: { data: good.ids } }": "the input 'ids' has no shape",
        "{ ...good, ids: { data: good.ids, shape: [2], dtype: 'uint64' } }": "the input 'ids' has dtype uint64",
        "good.ids": "the inputs must be an object with a property for each",
    }
    script = f"""
        const model = await load();
        const messages = await Promise.all([{", ".join(faults)}].map((inputs) => failure(model.run(inputs))));
        const {{ rows }} = await model.run({{ ...good, ids: BigInt64Array.of(9n, 3n, -4n).subarray(1) }});
        model.destroy();
        return [messages, [...rows.data]];"""
    messages, rows = browser.script(lookup, GOOD + script)
    takes = "the model takes ids: int64[2], scale: float32[]"
    assert (messages, rows) == ([f"invalid_argument: {fault}; {takes}" for fault in faults.values()], ROWS)


def test_a_callers_device_its_loss_and_cancelling(browser, lookup):
    script = """
        const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        const progress = [];
        (await load({ device, url: folder, onProgress: (...step) => progress.push(step) })).destroy();
        const model = await load({ device });
        const { rows } = await model.run(good);
        device.destroy();
        const messages = [await failure(model.run(good)), await failure(load({ signal: AbortSignal.abort() }))];
        return [[...rows.data], progress.at(-1), messages];"""
    rows, progress, messages = browser.script(lookup, GOOD + script)
    total = sum(file.stat().st_size for file in lookup.iterdir() if file.suffix in (".bin", ".wgsl"))
    assert (rows, progress) == (ROWS, [total, total])
    assert [message.partition(":")[0] for message in messages] == ["device_lost", "cancelled"]


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("plan.json", None, "not_found: .*404"),
        ("kernel-*", None, "not_found: .*404"),
        ("weights-*", None, "not_found: .*404"),
        ("plan.json", lambda data: data[:-9], "invalid_file: .* cut short"),
        ("kernel-*", lambda data: data[:-2], r"invalid_file: .* has \d+ bytes, not \d+"),
        ("weights-*", lambda data: data[:-4], "invalid_file: .* has 44 bytes, not 48"),
        ("weights-*", lambda data: data[:-4] + bytes(4), "invalid_file: .* checksum"),
        ("plan.json", lambda data: b"<!doctype html>", "invalid_file: .* a web page"),
        ("plan.json", lambda data: b"null", "invalid_file: .* not the plan"),
        ("plan.json", lambda data: data.replace(b'"version": 1', b'"version": 2'), "unsupported: .* version 2"),
    ],
)
def test_a_missing_or_damaged_file(browser, lookup, site, pattern, damage, message):
    shutil.copytree(lookup, site, dirs_exist_ok=True)
    file = next(site.glob(pattern))
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    got = browser.script(site, "return failure(load());")
    assert re.match(message, got)
    assert file.name in got


def test_halves_cross_as_float32_and_bools_as_bytes(browser, site):
    x = tg.zeros(3, dtype=tg.bfloat16, device="cpu")
    tg.export_web(site, lambda x, keep: (x, keep.astype(tg.int8)), x, x > 0)
    script = """
        const model = await load();
        const outputs = await model.run({ x: Float32Array.of(1, 1.001, 257), keep: Uint8Array.of(0, 1, 255) });
        model.destroy();
        return Object.values(outputs).map(({ dtype, data }) => [dtype, ...data]);"""
    assert browser.script(site, script) == [["float32", 1, 1, 256], ["int8", 0, 1, 1]]


def submit(browser, *texts):
    """Fills in the page's form, and gives the status afterwards."""
    script = """
        document.querySelectorAll("textarea").forEach((field, i) => { field.value = texts[i]; });
        document.querySelector("button").click();"""
    browser.evaluate(script, texts=texts)
    return browser.wait_for(f"!document.querySelector('button').disabled && {STATUS}")


def texts(browser, selector):
    return browser.evaluate("return [...document.querySelectorAll(what)].map((x) => x.textContent);", what=selector)


@pytest.fixture
def open_page(browser):
    def open_page(folder):
        browser.open(f"{folder.name}/")
        return browser.wait_for(f"!/…|If this stays/.test({STATUS}) && {STATUS}")

    yield open_page
    browser.open("")


def test_the_page(browser, open_page, lookup, site):
    assert open_page(lookup) == "Ready."
    assert submit(browser, "[3, 0]", "0.5").startswith("Ran in ")
    assert texts(browser, ".type, pre") == ["int64[2]", "float32[]", "float32[2, 3]", "4.5, 5, 5.5, 0, 0.5, 1"]
    (site / "page.png").write_bytes(browser.screenshot())
    assert submit(browser, "1 2 3", "1") == "'ids' takes 2 numbers, or one, not 3"
    assert submit(browser, "1.5", "1") == "'ids': int64 cannot hold 1.5"
    assert submit(browser, "1", "one") == "'scale': float32 cannot hold one"
    assert "index 7" in submit(browser, "7", "1")
    assert browser.evaluate("return document.querySelector('section').hidden;")

    shutil.copytree(lookup, site, dirs_exist_ok=True, ignore=shutil.ignore_patterns("weights-*"))
    assert re.match(r"cannot fetch .*weights-0.*404", open_page(site))


def test_names_stay_data(browser, open_page, site, command, save_model):
    names = {
        "x": '</script><img src=x onerror="document.title=1">',
        "ids": "__proto__",
        "y": '../../escaped\\"\n*/ fn main() {} // ${1} {} é\0',
        "w": "/tmp/weights",
        "node": "\n@compute fn other() {} <b>",
    }
    graph = """(float[3] x, int64[2] ids) => (float[2] y) <float[3] w = {1, 2, 3}> {
        sum = Add(x, w)
        [node] y = Gather(sum, ids) }"""
    command("tegula", "export", save_model(graph), "--web", site / "plain")
    command("tegula", "export", save_model(graph, **names), "--web", site)

    # Nothing but the plan's strings can tell the two models apart.
    plain = {file.name: file.read_bytes() for file in (site / "plain").iterdir()}
    shutil.rmtree(site / "plain")
    strange = {file.name: file.read_bytes() for file in site.iterdir()}
    assert json.loads(strange.pop("plan.json"))["outputs"][0]["name"] == names["y"]
    assert strange | {"plan.json": plain["plan.json"]} == plain

    assert open_page(site) == "Ready."
    assert submit(browser, "10 20 30", "2 0").startswith("Ran in ")
    assert texts(browser, ".name, pre") == [names["x"], names["ids"], names["y"], "33, 11"]
    assert names["x"] in submit(browser, "1 2", "0")
    assert (texts(browser, "img, b, body script"), texts(browser, "title")) == ([], ["A Tegula export"])


def test_the_cpp_example(browser, site, command):
    command("example_web", site)
    x = np.float32([[1, 0, 2, -1], [0, -3, 1, 1]])
    odds = np.exp(x @ np.sin(TABLE))
    (got,) = browser.run(site, {"x": x})
    np.testing.assert_allclose(got["odds"], odds / odds.sum(1, keepdims=True), rtol=1e-5)
    np.testing.assert_array_equal(got["label"], odds.argmax(1))


def test_the_manual(browser, site, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "web.md").read_text()
    python, javascript = (re.search(rf"^```{name}\n(.*?)^```", page, re.M | re.S)[1] for name in ("python", "js"))
    monkeypatch.chdir(site)
    (site / "page.py").write_text(python)
    names = runpy.run_path("page.py")
    (site / "page.js").write_text(javascript + "export { scores };")
    got = browser.evaluate("return [...(await import(url)).scores.data];", url=f"/{site.name}/page.js")
    want = names["score"](tg.ones((2, 8), device="cpu"), 0.5)["scores"]
    np.testing.assert_allclose(got, want.numpy().ravel(), rtol=1e-5, atol=1e-6)


def test_submissions_are_bounded_by_estimated_time(browser, site):
    @tl.kernel
    def count(counts, *, steps):
        # The estimate counts both sides of a branch.
        if counts[tl.block_id(0)] < 0:
            for i in tl.range(steps):
                counts[i] = i
        counts[tl.block_id(0)] += 1

    def counted(x):
        for steps in [1, 1, 10**7, 1, 1]:
            (x,) = tg.launch(count, 1000, tg.inout(x), steps=steps)
        return x

    script = """
        const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        const model = await load({ device });
        const submit = device.queue.submit.bind(device.queue);
        let submissions = 0;
        device.queue.submit = (commands) => (submissions++, submit(commands));
        const { output } = await model.run({ x: new Int32Array(1000) });
        device.destroy();
        return [submissions, [...new Set(output.data)]];"""
    tg.export_web(site, counted, tg.zeros(1000, dtype=tg.int32, device="cpu"))
    # The short launches before, three parts of the long one, those after, and the copy to the host.
    assert browser.script(site, script) == [6, [5]]

    plan = json.loads((site / "plan.json").read_text())
    for launch in plan["launches"]:
        del launch["microseconds"]
    (site / "plan.json").write_text(json.dumps(plan))
    assert browser.script(site, script) == [len(plan["launches"]) + 1, [5]]


def test_racing_stores_and_numbers(browser, site):
    def race(short, long, value):
        short[0 * tl.iota(8)] = 1 << tl.iota(8)
        long[0 * tl.iota(8)] = (value * value) << tl.iota(8)

    def raced(value):
        return tg.launch(race, 4, tg.out(1, tg.uint8), tg.out(1, tg.int64), 2**20 + 1, device=value.device)

    tg.export_web(site, raced, tg.zeros(1, device="cpu"))
    (outputs,) = browser.run(site, {"value": np.zeros(1, np.float32)})
    assert outputs["output.0"].item() in [1 << i for i in range(8)]
    assert outputs["output.1"].item() in [(2**20 + 1) ** 2 << i for i in range(8)]


def test_number_arguments_give_what_they_give_in_python(browser, site):
    def function(x, a, n, flag):
        whole = x.astype(tg.int32)
        return x * n, x * (1 - a), x * (flag + flag), x * ((n - 1) / 4), whole > a, x * flag, x.astype(tg.float16) < a

    x = np.arange(4, dtype=np.float32)
    arguments = tg.asarray(x, device="cpu"), 1.5, 7, True
    tg.export_web(site, function, *arguments)
    (outputs,) = browser.run(site, {"x": x, "a": np.array(1.5, np.float32), "n": np.array(7), "flag": np.array(True)})
    assert [outputs[f"output.{i}"].tolist() for i in range(7)] == [y.tolist() for y in function(*arguments)]

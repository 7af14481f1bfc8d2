"""A few seeds of the differential fuzzer. `make fuzz` tries many."""

import pytest
from differential.case import Case
from differential.check import DEVICES, RUNNERS, STAND_INS, check, draw, expect, is_available, open_device
from differential.shrink import shrink

import tegula as tg


def seeds_for(device):
    if device == "nvrtc":
        return range(1)
    if device in ("sources", "cpu_checked"):
        return range(100, 112)
    if not is_available(device):
        pytest.skip(f"there is no {device} here")
    return range(2) if open_device(device).target.emulated else range(60)


@pytest.mark.parametrize("language", RUNNERS)
@pytest.mark.parametrize("device", DEVICES + STAND_INS)
def test_random_cases(device, language):
    modes = RUNNERS[language].MODES
    kinds = set()
    for seed in seeds_for(device):
        case, expected = draw(language, seed)
        for mode in modes if device == "cpu" else [modes[seed % len(modes)]]:
            outcome = check(case, expected, device, mode)
            assert not outcome.is_fault, f"seed {seed}, {mode}: {outcome}\n{case}"
            kinds.add(outcome.kind)
    assert "agreed" in kinds


@pytest.mark.parametrize(("language", "module", "longest"), [("graph", tg, 3), ("tile", tg.lang, 10)])
def test_a_planted_fault_is_found_and_shrunk(monkeypatch, language, module, longest):
    monkeypatch.setattr(module, "maximum", module.minimum)

    def fails(case):
        return "maximum" in str(case) and check(case, expect(case), "cpu", RUNNERS[language].MODES[0]).kind == "wrong"

    cases = (draw(language, seed)[0] for seed in range(1000))
    found = next(case for case in cases if len(case.lines) > longest and fails(case))
    small = Case.parse(str(shrink(found, fails)))
    assert fails(small)
    assert len(small.lines) <= longest


def test_lost_digits_are_found(monkeypatch):
    monkeypatch.setattr(tg, "var", lambda x, axis: tg.mean(tg.square(x - tg.mean(x, axis, keepdims=True)), axis))
    case = Case("digits", ("x1 = Data((7, 1000), 'float32', 3, 'equal', 'dense')", "v2 = value('var', x1)"))
    assert check(case, expect(case), "cpu", "lazy").kind == "wrong"
    monkeypatch.undo()
    assert check(case, expect(case), "cpu", "lazy").kind == "agreed"


@pytest.mark.skipif(not is_available("webgpu"), reason="there is no webgpu here")
def test_only_webgpu_skips_long_cases():
    case, expected = draw("graph", 0)
    assert check(case, expected, "webgpu", "lazy", most_wgsl=1).kind == "skipped"
    assert check(case, expected, "webgpu", "lazy", most_wgsl=10**9).kind == "agreed"
    assert check(case, expected, "cpu", "lazy", most_wgsl=1).kind == "agreed"

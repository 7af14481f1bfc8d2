"""The code of the manual's pages on kernels, which asserts its own results, and the example."""

import re
import runpy
import sys
from pathlib import Path

import tegula as tg
from oracle import cases

ROOT = Path(__file__).parents[2]


@cases("page", ["kernel-guide", "python-kernels"])
def test_a_page_runs(page, device, tmp_path, monkeypatch):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / f"{page}.md").read_text(), re.M | re.S)
    assert sum("assert" in block for block in blocks) >= len(blocks) - 1 > 0
    script = tmp_path / "page.py"
    script.write_text("\n".join(blocks))
    opened = tg.device
    monkeypatch.setattr(tg, "device", lambda name, **options: device if name == "auto" else opened(name, **options))
    runpy.run_path(str(script), run_name="page")


def test_the_histogram_example(device, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["histogram.py", device.name])
    assert runpy.run_path(str(ROOT / "examples" / "histogram.py"), run_name="histogram")["main"]() == 0
    assert capsys.readouterr().out.endswith("samples are above 3\ncorrect\n")

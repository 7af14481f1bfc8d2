"""The check that keeps includes pointing the right way."""

import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "check_includes.py"


def test_each_wrong_include_is_named(tmp_path):
    files = {
        "docs/architecture.md": "| `low/` | First |\n| `high/` | Second |\n",
        "src/low/a.cpp": '#include "tegula/tensor.h"\n#include "high/b.h"\n',
        "src/high/b.h": '#include "low/a.h"\n#include "../low/a.h"\n',
        "src/stray/c.h": "",
        "cli/main.cpp": '#include <CLI/CLI.hpp>\n#include "low/a.h"\n',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    done = subprocess.run([sys.executable, SCRIPT, "."], cwd=tmp_path, capture_output=True, text=True, check=False)
    places = [line.split(": ")[0] for line in done.stderr.splitlines()]
    assert (done.returncode, places) == (1, ["src/high/b.h:2", "src/low/a.cpp:2", "src/stray", "cli/main.cpp:2"])

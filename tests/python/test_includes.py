"""The check that keeps includes pointing the right way."""

import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "check_includes.py"


def test_each_wrong_include_is_named(tmp_path):
    files = {
        "docs/architecture.md": "| `low/` | 1 | `low.h` |\n| `device/` | 2 | |\n| `high/` | 3 | `ops/*` |\n",
        "include/tegula/low.h": '#include <vector>\n#include "tegula/ops/add.h"\n',
        "include/tegula/ops/add.h": '#include "tegula/low.h"\n#include "low/a.h"\n',
        "include/tegula/stray.h": "",
        "src/low/a.h": '#include "tegula/low.h"\n#include <tegula/ops/add.h>\n  #  include "low/../high/b.h"\n',
        "src/device/cpu/c.h": '#include "low/a.h"\n#include "../cuda/d.h"\n',
        "src/device/cuda/d.h": "",
        "src/device/cuda/d.cpp": '#include "device/cuda/d.h"\n',
        "src/high/b.h": '#include "low/a.h"\n#include "device/cpu/c.h"\n#include "../../cli/run.h"\n',
        "src/stray/e.h": "",
        "cli/run.h": "",
        "cli/main.cpp": '#include <CLI/CLI.hpp>\n#include "run.h"\n#include "tegula/ops/add.h"\n#include "low/a.h"\n',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    done = subprocess.run([sys.executable, SCRIPT, "."], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert [line.split(": ")[0] for line in done.stderr.splitlines()] == [
        "src/device/cpu/c.h:2",
        "src/high/b.h:2",
        "src/high/b.h:3",
        "src/low/a.h:2",
        "src/low/a.h:3",
        "src/stray/e.h",
        "include/tegula/low.h:2",
        "include/tegula/ops/add.h:2",
        "include/tegula/stray.h",
        "cli/main.cpp:4",
    ]

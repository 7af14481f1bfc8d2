"""Fills Hatchling's wheel with what CMake installs.

TEGULA_BUILD_DIR names a finished build. Without it, as under `pip install`, this runs `make build` first.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Our own code needs glibc 2.28, but conda-forge's Highway needs the libgcc of GCC 12.
TAG = "cp312-abi3-manylinux_2_35_x86_64"


class WheelHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # pip isolates a build through PYTHONPATH, which would hide its own packages from the Python in .deps.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        build = os.environ.get("TEGULA_BUILD_DIR")
        if not build:
            subprocess.run(["make", "build"], cwd=self.root, env=environment, check=True)
        folder = Path(self.root, build or "build")

        self.staging = tempfile.mkdtemp()
        install = ["--install", str(folder), "--component", "wheel", "--strip", "--prefix", self.staging]
        subprocess.run([cmake_of(folder), *install], stdout=subprocess.DEVNULL, check=True)
        build_data["force_include"][f"{self.staging}/tegula"] = "tegula"
        build_data.update(pure_python=False, tag=TAG)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.staging)


def cmake_of(build: Path) -> str:
    """The CMake that configured `build`."""
    return (build / "CMakeCache.txt").read_text().partition("\nCMAKE_COMMAND:INTERNAL=")[2].partition("\n")[0]

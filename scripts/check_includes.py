"""Fails if an include points the wrong way: to a later folder of src/, or from a public file to a private header."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC_ONLY = ["include", "cli", "examples"]


def includes(folder: Path) -> Iterator[tuple[str, str]]:
    """Each include's place, and the first folder in its path."""
    for path in sorted([*folder.rglob("*.cpp"), *folder.rglob("*.h")]):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if found := re.match(r'#include ["<]([^/">]+)/', line):
                yield f"{path}:{number}", found[1]


def faults(root: Path) -> Iterator[str]:
    page = root / "docs" / "architecture.md"
    order = re.findall(r"^\| `(\w+)/` \|", page.read_text(), re.MULTILINE)
    for folder in sorted(path for path in (root / "src").iterdir() if path.is_dir()):
        if folder.name not in order:
            yield f"{folder}: is missing from the table of folders in {page}"
            continue
        later = {"..", *order[order.index(folder.name) + 1 :]}
        for place, included in includes(folder):
            if included in later:
                yield f"{place}: {folder.name}/ may not include {included}/"
    for name in PUBLIC_ONLY:
        for place, included in includes(root / name):
            if included in {"..", *order}:
                yield f"{place}: {name}/ may include public headers alone"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)

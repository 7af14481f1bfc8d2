"""Fails if an include points the wrong way, by the table of folders in docs/architecture.md."""

import posixpath
import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

PUBLIC_ONLY = ("include/", "cli/", "examples/")


class Layers:
    """The table's rows: the folders of src/ in order, each with its public headers."""

    def __init__(self, page: Path) -> None:
        rows = re.findall(r"^\| `(\w+)/` \|[^|]*\|(.*)", page.read_text(), re.MULTILINE)
        self.folders = [folder for folder, _ in rows]
        self._patterns = [
            [f"src/{folder}/*", *(f"include/tegula/{name}" for name in re.findall(r"`(.+?)`", headers))]
            for folder, headers in rows
        ]

    def row_of(self, file: str) -> int | None:
        return next((row for row, own in enumerate(self._patterns) if any(fnmatch(file, p) for p in own)), None)


def includes(root: Path, file: str) -> Iterator[tuple[int, str]]:
    """The line of each include of one of our files, and that file, found as the compiler would."""
    for number, line in enumerate((root / file).read_text().splitlines(), 1):
        if found := re.match(r'\s*#\s*include\s*["<](.+?)[">]', line):
            paths = (posixpath.normpath(f"{at}/{found[1]}") for at in (posixpath.dirname(file), "include", "src"))
            if included := next((path for path in paths if (root / path).is_file()), None):
                yield number, included


def objection(layers: Layers, file: str, included: str) -> str | None:
    if file.startswith(PUBLIC_ONLY) and included.startswith("src/"):
        return "it is private"
    if (back_end := re.match(r"src/device/\w+/", included)) and not file.startswith(back_end[0]):
        return "it is a back end's own"
    own, other = layers.row_of(file), layers.row_of(included)
    if own is not None and (other is None or other > own):
        return f"it is not part of {layers.folders[own]}/, nor of a folder above that"
    return None


def faults(root: Path) -> Iterator[str]:
    page = root / "docs" / "architecture.md"
    layers = Layers(page)
    for folder in ("src", "python", *PUBLIC_ONLY):
        for path in sorted([*(root / folder).rglob("*.cpp"), *(root / folder).rglob("*.h")]):
            file = path.relative_to(root).as_posix()
            if file.startswith(("src/", "include/")) and layers.row_of(file) is None:
                yield f"{file}: has no row in the table of folders in {page}"
            for number, included in includes(root, file):
                if reason := objection(layers, file, included):
                    yield f"{file}:{number}: may not include {included}: {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)

"""Makes the packages in a folder importable from the Python that runs this script."""

import sys
import sysconfig
from pathlib import Path

folder = Path(sys.argv[1]).resolve(strict=True)
Path(sysconfig.get_path("purelib"), "tegula.pth").write_text(f"{folder}\n")

"""Counter-based random numbers. A key stands for a whole stream, and gives the same bits on every device."""

from ._core._random import *  # noqa: F403

"""Models from the Hugging Face hub, kept in the cache that huggingface_hub also uses."""

from ._core._hub import Progress as Progress
from ._core._hub import resolve as resolve

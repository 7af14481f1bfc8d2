"""Language models and their tokenizers."""

from ._core._llm import *  # noqa: F403

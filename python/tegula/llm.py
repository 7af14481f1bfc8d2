"""Language models and their tokenizers."""

from ._chat import ChatPrompt as ChatPrompt
from ._core._llm import *  # noqa: F403

"""The text of a conversation."""


class ChatPrompt(str):
    """A string that knows the messages' words from the chat template's, so that they are never read as special tokens.

    Text that is added with `+` counts as the template's. Any other operation gives a plain string.
    """

    _authors: bytes  # One for each byte of the UTF-8; the template is 0.

    def __new__(cls, text: str, authors: bytes = b"") -> "ChatPrompt":
        prompt = super().__new__(cls, text)
        prompt._authors = authors or _authors_of(text)
        return prompt

    def __add__(self, other: str) -> "ChatPrompt":
        return ChatPrompt("".join((self, other)), self._authors + _authors_of(other))

    def __radd__(self, other: str) -> "ChatPrompt":
        return ChatPrompt(other) + self


def _authors_of(text: str) -> bytes:
    return text._authors if isinstance(text, ChatPrompt) else bytes(len(text.encode("utf-8", "surrogatepass")))

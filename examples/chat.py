"""A chat in the terminal: each line that you type gets a streamed reply. Ctrl-C cuts a reply short.

python examples/chat.py [MODEL]
"""

import contextlib
import sys

import tegula as tg


def main() -> None:
    model = tg.llm.load(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
    # The session keeps the conversation and its KV cache, so each turn reads only what is new.
    session = tg.llm.Session(model)

    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            if line := input("> "):
                with contextlib.suppress(KeyboardInterrupt):
                    for text in session.chat(line, max_tokens=256):
                        print(text, end="", flush=True)
                print()


if __name__ == "__main__":
    main()

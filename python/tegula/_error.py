from ._core import ErrorCode


class Error(RuntimeError):
    """Every failure that Tegula reports. The message names the operator or file, and the values at fault."""

    __module__ = "tegula"

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])

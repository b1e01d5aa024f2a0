"""The error for a user's mistake, which the command line shows without a traceback."""


class UsageError(Exception):
    """A setting, file or name is wrong. The message says what, where, and what to do."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)

"""Exceptions that the command line reports as one line, without a traceback."""


class QhybridError(RuntimeError):
    """An operation failed, for the reason in the message. The CLI exits with status 1."""


class InputError(QhybridError, ValueError):
    """An argument, setting, circuit or file is invalid. The CLI exits with status 2."""


class CorruptFileError(InputError):
    """A saved file exists, but is truncated or its content is invalid."""

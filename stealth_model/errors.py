"""The errors that users are meant to see."""


class StealthError(Exception):
    """Bad input or a missing resource.

    The message is one line that names the cause and the fix. It never holds private text or a key.
    """


class UsageError(StealthError):
    """A setting that is wrong whatever the data. The command line exits with status 2."""

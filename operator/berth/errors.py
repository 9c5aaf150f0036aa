"""Failures that are the user's to mend."""


class BerthError(Exception):
    """Its message is one line that names the cause and the mend; no traceback is shown."""

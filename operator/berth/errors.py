"""Failures that are the user's to mend, and what no message may show."""

import re

# A library's error may quote a request's headers, or a proxy's address with its password.
_CREDENTIALS = re.compile(r"(?<=Bearer )[\w.~+/=:-]+|(?<=://)[^/\s@\"]+(?=@)")


class BerthError(Exception):
    """Its message is one line that names the cause and the mend; no traceback is shown."""


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("[hidden]", text)

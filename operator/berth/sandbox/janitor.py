"""Outlives its parent just long enough to clean up after it, however the parent ended.

It reads process group ids until its input closes, which the kernel does even after SIGKILL.
Run as a script, with the folder to remove as its argument.
"""

import contextlib
import os
import shutil
import signal
import sys
import time


def clean_up(folder: str) -> None:
    groups: set[int] = set()
    for line in sys.stdin:  # "+pid" when a process starts, and "-pid" once it has been reaped.
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
    for _ in range(50):  # A dying process may write one last file.
        shutil.rmtree(folder, ignore_errors=True)
        if not os.access(folder, os.F_OK):
            break
        time.sleep(0.1)


if __name__ == "__main__":
    clean_up(sys.argv[1])

import json
import subprocess
import sys

SCRIPT = """
import logging, structlog
from berth.server.logs import configure_logging
configure_logging("info")
structlog.get_logger().warning("failed", why="{'Authorization': 'Bearer s3cr3t.s3cr3t'}")
logging.getLogger("library").warning("no reply from http://me:s3cr3t@127.0.0.1:3128")
"""


def test_credentials_that_an_error_quotes_are_hidden():
    log = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True).stderr
    ours, theirs = map(json.loads, log.splitlines())
    assert ours["why"] == "{'Authorization': 'Bearer [hidden]'}"
    assert theirs["event"] == "no reply from http://[hidden]@127.0.0.1:3128"

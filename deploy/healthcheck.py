"""Exits with 0 if the service on this host at MOORAGE_METRICS_LISTEN's port responds."""

import os
import sys
from http.client import HTTPConnection

port = int(os.environ["MOORAGE_METRICS_LISTEN"].rpartition(":")[2])
connection = HTTPConnection("127.0.0.1", port, timeout=3)
try:
    connection.request("GET", "/healthz")
    reply = connection.getresponse()
except OSError as error:
    sys.exit(str(error))
if reply.status != 200:
    sys.exit(reply.reason)

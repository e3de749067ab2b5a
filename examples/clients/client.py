"""Charges an estimate before the work, and the true cost after it. Run it as `python3 client.py http://127.0.0.1:8080`."""

import json
import os
import sys
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

HEADERS = {"content-type": "application/json", "x-rate-limit-secret": os.environ.get("RATE_LIMIT_SECRET", "")}


def call(route: str, body: dict[str, Any]) -> Any:
    with urlopen(Request(f"{sys.argv[1]}/v1/{route}", json.dumps(body).encode(), HEADERS), timeout=10) as reply:
        return json.load(reply)


try:
    lease = call("acquire", {"entity": "acme", "resource": "chat", "costs": {"tokens": 500}, "lease_seconds": 120})
except HTTPError as refusal:
    sys.exit(f"{refusal.code}: {json.load(refusal)['detail']}")

tokens_used = 120  # Call the model here.
call("settle", {"token": lease["token"], "costs": {"tokens": tokens_used}})
print(f"settled at {tokens_used} tokens")

"""Runs beside the API, and logs how fresh its lists are. The alarms read these lines."""

import json
import sys
import time
from datetime import datetime
from urllib.request import urlopen

NEVER = 1_000

while True:
    try:
        with urlopen(
            f"http://127.0.0.1:{sys.argv[1]}/api/v1/trending?window=24h&k=1", timeout=10
        ) as response:
            answer = json.load(response)
        until = answer["exactUntil"]
        hours = (time.time() - datetime.fromisoformat(until).timestamp()) / 3600 if until else NEVER
        print(json.dumps({"stale": int(answer["stale"]), "batchAgeHours": round(hours, 2)}), flush=True)
    except OSError as error:
        print(json.dumps({"stale": 1, "error": str(error)}), flush=True)
    time.sleep(20)

"""Runs one peer on a topic that holds a load, from its start.

python -m benchmarks.peers flink --servers 127.0.0.1:9092 --topic speed
"""

import argparse
from functools import partial

from benchmarks.peers.run import run_flink, run_spark
from upswell.core.errors import UpswellError
from upswell.settings import Settings

PEERS = {"flink": run_flink, "spark": run_spark, "spark-window": partial(run_spark, built_in_window=True)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("peer", choices=PEERS)
parser.add_argument("--servers", required=True)
parser.add_argument("--topic", required=True)
options = parser.parse_args()
try:
    result = PEERS[options.peer](Settings(kafka_servers=options.servers, kafka_topic=options.topic))
except UpswellError as error:
    raise SystemExit(error) from None
print("| Engine | Events/s | Seconds | CPU seconds | Peak memory |\n|---|--:|--:|--:|--:|")
print(
    f"| {options.peer} | {result.events / result.seconds:,.0f} | {result.seconds:.1f} "
    f"| {result.cpu_seconds:.1f} | {result.peak_bytes / 1e9:.1f} GB |"
)

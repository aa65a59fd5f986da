"""### Hourly counts

Ingests what has been archived since the last run, counts the hours that are due, and moves the cutoff
up to which the API's 24-hour lists are exact. The run's own hour is counted again in any case.

**Feeds** `upswell_daily` and `upswell_baselines`. `publish` shows as skipped if no count has changed.

**If it fails**, the last good views stay, and the speed layer covers the time since the cutoff.

| The log says | Do |
|---|---|
| Exit code 3 | Kafka or Cassandra is away. See `upswell status`; the retries cover a restart. |
| `check` is red | Nothing was published. Its log has every figure, and names those that disagree. |
| It waits for another run | Batch runs take turns. Look for a long backfill, or a run started by hand. |

**Missed hours** need no backfill: the next run counts all that is due. A backfill counts its hours again,
and never moves the cutoff back.
"""

from datetime import timedelta

from airflow.sdk import DAG
from upswell_launch import DEFAULTS, HOURLY_COUNTS, every, pipeline

with DAG("upswell_hourly", doc_md=__doc__, schedule=every("0 * * * *", "UTC"), **DEFAULTS):
    # Ahead of any backfill in the queue, since the live lists lean on it.
    pipeline("hourly", timedelta(hours=3), HOURLY_COUNTS, priority_weight=10)

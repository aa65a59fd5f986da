"""### Daily counts

Counts days of the reporting zone exactly, and publishes their reports.

**Runs** after each `upswell_hourly`, for the days that new, late or deleted posts have touched, and at
midnight, when it counts the day that has ended once more. **Feeds** `upswell_year`.

**If it fails**, the last good reports stay.

| The log says | Do |
|---|---|
| Exit code 3 | Kafka or Cassandra is away. See `upswell status`; the retries cover a restart. |
| `check` is red | A day's parts don't add up to it, and nothing was published. The message names the day. |

**Backfill** with `airflow backfill create --dag-id upswell_daily --from-date DAY --to-date DAY`. That is a
run per day; for weeks or more, `upswell batch daily --from DAY --to DAY` does them in one.
"""

from datetime import timedelta

from airflow.sdk import DAG
from upswell_launch import DAILY_COUNTS, DEFAULTS, HOURLY_COUNTS, ZONE, every, pipeline

with DAG("upswell_daily", doc_md=__doc__, schedule=every("0 0 * * *", ZONE, after=HOURLY_COUNTS), **DEFAULTS):
    pipeline("daily", timedelta(hours=6), DAILY_COUNTS)

"""### Baselines

Works out from the hourly counts what is usual for each tag, which `sort=trending` and `sort=zscore` score
against.

**Runs** after each `upswell_hourly`, if they are due, and at midnight UTC in any case. Baselines always end
at the cutoff, so they need no backfill: a run for an old day makes today's.

**If it fails**, the last good baselines stay, and scores drift slowly. Exit code 3 means that Kafka or
Cassandra is away: see `upswell status`. Otherwise mend what the log names, and clear the task.
"""

from datetime import timedelta

from airflow.sdk import DAG
from upswell_launch import BASELINES, DEFAULTS, HOURLY_COUNTS, every, pipeline

with DAG(
    "upswell_baselines", doc_md=__doc__, schedule=every("0 0 * * *", "UTC", after=HOURLY_COUNTS), **DEFAULTS
):
    pipeline("baselines", timedelta(hours=3), BASELINES)

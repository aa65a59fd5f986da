"""### Table upkeep

Counts the changed days that have waited longest, compacts the Delta tables, and removes the files that they
have replaced. It is safe beside the running archive.

**Runs** daily at 03:30 UTC, on all that is due, so one run makes up for any that were missed.

**If it fails**, the views stay right, but small files pile up and runs get slower. Look at the free space
under `UPSWELL_DATA_URL` and at the right to delete there, then clear the task.
"""

from datetime import timedelta

from airflow.sdk import DAG
from upswell_launch import DEFAULTS, POOL, every, launch

with DAG("upswell_upkeep", doc_md=__doc__, schedule=every("30 3 * * *", "UTC"), **DEFAULTS):
    launch("upkeep", "upkeep", timedelta(hours=6), pool=POOL)

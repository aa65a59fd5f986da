"""### The year in review

Publishes `GET /api/v1/reports/year/{year}` for everyone, each region and each language.

**Runs** after each `upswell_daily`, for the years that are due: a large year is reviewed about once a day,
and most runs find nothing to do. At New Year it reviews the year that has ended in any case.

**If it fails**, the last good reports stay.

| The log says | Do |
|---|---|
| Exit code 3 | Kafka or Cassandra is away. See `upswell status`; the retries cover a restart. |
| The daily counts don't add up | Run the command that the message gives, then clear the task. |

**Backfill** from 1 January to 1 January: a run is a year. For a file, run `upswell report YEAR -o FILE`.
"""

from datetime import timedelta

from airflow.sdk import DAG
from upswell_launch import DAILY_COUNTS, DEFAULTS, YEAR_IN_REVIEW, ZONE, every, pipeline

with DAG("upswell_year", doc_md=__doc__, schedule=every("0 0 1 1 *", ZONE, after=DAILY_COUNTS), **DEFAULTS):
    pipeline("year", timedelta(hours=12), YEAR_IN_REVIEW)

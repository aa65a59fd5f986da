"""What Upswell's DAGs share: their defaults, their assets, and the task that launches a batch step.

The options are in the `[upswell]` section of Airflow's configuration, such as `AIRFLOW__UPSWELL__COMMAND`.
"""

import shlex
from datetime import UTC, datetime, timedelta

from airflow.configuration import conf
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import Asset, AssetOrTimeSchedule, BaseOperator, CronDataIntervalTimetable

COMMAND = shlex.split(conf.get("upswell", "command", fallback="upswell"))
FOLDER = conf.get("upswell", "folder", fallback="")
EMR_CLUSTER = conf.get("upswell", "emr_cluster", fallback="")
ZONE = conf.get("upswell", "report_zone", fallback="UTC")

HOURLY_COUNTS = Asset("upswell_hourly_counts", group="upswell")
DAILY_COUNTS = Asset("upswell_daily_counts", group="upswell")
BASELINES = Asset("upswell_baselines", group="upswell")
YEAR_IN_REVIEW = Asset("upswell_year_in_review", group="upswell")

# A run that an asset starts has no interval, and does what is due.
INTERVAL = (
    "{% if data_interval_start | default(none) %}"
    " --from {{ data_interval_start.isoformat() }} --to {{ data_interval_end.isoformat() }}"
    "{% endif %}"
)
EMR_POLL = timedelta(seconds=30)

DEFAULTS = {
    "start_date": datetime(2000, 1, 1, tzinfo=UTC),  # the earliest that can be backfilled
    "catchup": False,
    "max_active_runs": 1,
    "tags": {"upswell"},
    "default_args": {"owner": "upswell", "retries": 3, "retry_delay": timedelta(minutes=2)},
}


def every(cron: str, zone: str, after: Asset | None = None) -> object:
    """A schedule: at the end of each interval of `cron`, and whenever `after` changes."""
    intervals = CronDataIntervalTimetable(cron, zone)  # a bare cron string would give empty intervals
    return AssetOrTimeSchedule(timetable=intervals, assets=after) if after else intervals


def launch(step: str, timeout: timedelta, *, dated: bool = True, **options: object) -> BaseOperator:
    """Runs `upswell batch STEP` for the run's data interval, on the worker or as a step of an EMR cluster."""
    line = shlex.join([*COMMAND, "batch", step]) + INTERVAL * dated
    if not EMR_CLUSTER:
        return BashOperator(
            task_id=step, bash_command=line, cwd=FOLDER or None, execution_timeout=timeout, **options
        )

    from airflow.providers.amazon.aws.operators.emr import EmrAddStepsOperator

    runner = {"Jar": "command-runner.jar", "Args": ["bash", "-c", line]}
    return EmrAddStepsOperator(
        task_id=step,
        job_flow_id=EMR_CLUSTER,
        steps=[{"Name": f"upswell batch {step}", "ActionOnFailure": "CONTINUE", "HadoopJarStep": runner}],
        wait_for_completion=True,
        waiter_delay=EMR_POLL.seconds,
        waiter_max_attempts=timeout // EMR_POLL,
        execution_timeout=timeout,
        **options,
    )

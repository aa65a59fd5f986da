"""What Upswell's DAGs share: their defaults, their assets, and the tasks that run a batch step.

The options are in the `[upswell]` section of Airflow's configuration, such as `AIRFLOW__UPSWELL__COMMAND`.
"""

import json
import shlex
from datetime import UTC, datetime, timedelta

from airflow.configuration import conf
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import Asset, AssetOrTimeSchedule, BaseOperator, Context, CronDataIntervalTimetable, chain
from airflow.sdk.exceptions import AirflowSkipException

COMMAND = shlex.split(conf.get("upswell", "command", fallback="upswell"))
FOLDER = conf.get("upswell", "folder", fallback="")
EMR_CLUSTER = conf.get("upswell", "emr_cluster", fallback="")
ZONE = conf.get("upswell", "report_zone", fallback="UTC")
DATA_URL = conf.get("upswell", "data_url", fallback="").rstrip("/")
# Airflow never starts a task whose pool is missing, so a pool of our own must be named.
POOL = conf.get("upswell", "pool", fallback="default_pool")
ON_FAILURE = conf.getimport("upswell", "on_failure", fallback="")


def _table(name: str) -> Asset:
    where = {"uri": f"{DATA_URL}/{name}"} if DATA_URL else {}
    return Asset(name=f"upswell_{name}", group="upswell", **where)


HOURLY_COUNTS, DAILY_COUNTS, BASELINES = map(_table, ("hourly_counts", "daily_counts", "baselines"))
YEAR_IN_REVIEW = Asset("upswell_year_in_review", group="upswell")

# A run that an asset starts has no interval, and does what is due.
INTERVAL = (
    "{% if data_interval_start | default(none) %}"
    " --from {{ data_interval_start.isoformat() }} --to {{ data_interval_end.isoformat() }}"
    "{% endif %}"
)
EMR_POLL = timedelta(seconds=15)

DEFAULTS = {
    "start_date": datetime(2000, 1, 1, tzinfo=UTC),  # the earliest that can be backfilled
    "catchup": False,
    "max_active_runs": 1,
    "tags": {"upswell"},
    "default_args": {
        "owner": "upswell",
        "retries": 3,
        "retry_delay": timedelta(minutes=2),
        "on_failure_callback": ON_FAILURE,
    },
}


class PublishOperator(BashOperator):
    """Gives its asset the table's figures. It is skipped, and so fires nothing, if the table is unchanged."""

    def execute(self, context: Context) -> dict:
        figures = json.loads(super().execute(context))
        if not figures.pop("changed"):
            raise AirflowSkipException("The table has not changed.")
        context["outlet_events"][self.outlets[0]].extra = figures
        return figures


def every(cron: str, zone: str, after: Asset | None = None) -> object:
    """A schedule: at the end of each interval of `cron`, and whenever `after` changes."""
    intervals = CronDataIntervalTimetable(cron, zone)  # a bare cron string would give empty intervals
    return AssetOrTimeSchedule(timetable=intervals, assets=after) if after else intervals


def pipeline(step: str, timeout: timedelta, asset: Asset, **options: object) -> None:
    """The tasks of one step. Ingest and count share a task, so that Spark starts once."""
    options["pool"] = POOL
    chain(
        launch("wait_for_archive", f"{step} --stage wait", timeout),
        launch("ingest_and_count", f"{step} --stage count{INTERVAL}", timeout, **options),
        launch("check", f"{step} --stage check", timeout, retries=0, **options),
        launch("publish", f"{step} --stage publish", timeout, PublishOperator, outlets=[asset], **options),
    )


def launch(
    task_id: str, arguments: str, timeout: timedelta, operator: type = BashOperator, **options: object
) -> BaseOperator:
    """Runs `upswell batch`, on the worker or as a step of an EMR cluster."""
    # The command also ends itself, as a signal may not get through a launcher such as `kubectl exec`.
    line = f"{shlex.join(COMMAND)} batch {arguments} --timeout {timeout.total_seconds():.0f}"
    options |= {"task_id": task_id, "execution_timeout": timeout}
    if EMR_CLUSTER:
        return _emr_step(line, timeout, options)
    return operator(bash_command=line, cwd=FOLDER or None, **options)


def _emr_step(line: str, timeout: timedelta, options: dict) -> BaseOperator:
    from airflow.providers.amazon.aws.hooks.emr import EmrHook
    from airflow.providers.amazon.aws.operators.emr import EmrAddStepsOperator

    class EmrStep(EmrAddStepsOperator):
        """Amazon's operator leaves its step running when the task is stopped."""

        def on_kill(self) -> None:
            emr = EmrHook(aws_conn_id=self.aws_conn_id).conn
            active = emr.list_steps(ClusterId=self.job_flow_id, StepStates=["PENDING", "RUNNING"])["Steps"]
            if own := [step["Id"] for step in active if step["Name"] == self.steps[0]["Name"]]:
                emr.cancel_steps(
                    ClusterId=self.job_flow_id, StepIds=own, StepCancellationOption="TERMINATE_PROCESS"
                )

    runner = {"Jar": "command-runner.jar", "Args": ["bash", "-c", line]}
    name = "{{ dag.dag_id }} {{ task.task_id }} {{ run_id }}"
    return EmrStep(
        job_flow_id=EMR_CLUSTER,
        steps=[{"Name": name, "ActionOnFailure": "CONTINUE", "HadoopJarStep": runner}],
        wait_for_completion=True,
        waiter_delay=EMR_POLL.seconds,
        waiter_max_attempts=timeout // EMR_POLL,
        **options,
    )

"""Prints, as JSON, what Airflow makes of the DAGs. It runs in Airflow's environment."""

import json
import sys
import types
from unittest.mock import Mock

import pendulum
from airflow.dag_processing.dagbag import BundleDagBag
from airflow.sdk import BaseOperator
from airflow.serialization.encoders import coerce_to_core_timetable

EmrHook = Mock()


class EmrAddStepsOperator(BaseOperator):
    """Stands in for Amazon's provider, which only MWAA has."""

    def __init__(self, *, job_flow_id, steps, wait_for_completion, waiter_delay, waiter_max_attempts, **rest):
        super().__init__(**rest)
        self.steps, self.job_flow_id, self.aws_conn_id = steps, job_flow_id, None
        self.waits = wait_for_completion * waiter_delay * waiter_max_attempts


def cancelled(task):
    """The steps that a stopped task cancels, of its own and another's."""
    emr = EmrHook.return_value.conn
    emr.list_steps.return_value = {
        "Steps": [{"Id": "own", "Name": task.steps[0]["Name"]}, {"Id": "other", "Name": ""}]
    }
    task.on_kill()
    return emr.cancel_steps.call_args.kwargs["StepIds"]


def describe(dag):
    timetable = coerce_to_core_timetable(dag.timetable)
    start, end = timetable.infer_manual_data_interval(run_after=pendulum.datetime(2024, 3, 11, 12, 10))
    condition = getattr(dag.timetable, "asset_condition", None)

    def of_task(task):
        on_emr = isinstance(task, EmrAddStepsOperator)
        template = task.steps[0]["HadoopJarStep"]["Args"][-1] if on_emr else task.bash_command
        return {
            "after": sorted(task.upstream_task_ids),
            "retries": task.retries,
            "pool": task.pool,
            "timeout": task.execution_timeout.total_seconds(),
            "dated": task.render_template(template, {"data_interval_start": start, "data_interval_end": end}),
            "undated": task.render_template(template, {}),
            "emr": [task.job_flow_id, task.waits, cancelled(task)] if on_emr else None,
        }

    return {
        "runbook": dag.doc_md,
        "catchup": dag.catchup,
        "active_runs": dag.max_active_runs,
        "hours": (end.timestamp() - start.timestamp()) / 3600,
        "after": condition and condition.name,
        "feeds": {asset.name: asset.uri for task in dag.tasks for asset in task.outlets},
        "tasks": {task.task_id: of_task(task) for task in dag.tasks},
    }


if __name__ == "__main__":
    sys.modules["airflow.providers.amazon.aws.operators.emr"] = types.SimpleNamespace(
        EmrAddStepsOperator=EmrAddStepsOperator
    )
    sys.modules["airflow.providers.amazon.aws.hooks.emr"] = types.SimpleNamespace(EmrHook=EmrHook)
    bag = BundleDagBag(sys.argv[1], bundle_path=sys.argv[1])
    assert not bag.import_errors, bag.import_errors
    print(json.dumps({name.removeprefix("upswell_"): describe(dag) for name, dag in bag.dags.items()}))

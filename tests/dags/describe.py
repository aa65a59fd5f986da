"""Prints, as JSON, what Airflow makes of the DAGs. It runs in Airflow's environment."""

import json
import sys
import types

import pendulum
from airflow.dag_processing.dagbag import BundleDagBag
from airflow.sdk import BaseOperator
from airflow.serialization.encoders import coerce_to_core_timetable


class EmrAddStepsOperator(BaseOperator):
    """Stands in for Amazon's provider, which only MWAA has."""

    def __init__(self, *, job_flow_id, steps, wait_for_completion, waiter_delay, waiter_max_attempts, **rest):
        super().__init__(**rest)
        self.steps, self.cluster = steps, job_flow_id
        self.waits = wait_for_completion * waiter_delay * waiter_max_attempts


def describe(dag):
    (task,) = dag.tasks
    timetable = coerce_to_core_timetable(dag.timetable)
    start, end = timetable.infer_manual_data_interval(run_after=pendulum.datetime(2024, 3, 11, 12, 10))
    on_emr = isinstance(task, EmrAddStepsOperator)
    template = task.steps if on_emr else task.bash_command
    condition = getattr(dag.timetable, "asset_condition", None)
    return {
        "runbook": dag.doc_md,
        "catchup": dag.catchup,
        "active_runs": dag.max_active_runs,
        "retries": task.retries,
        "timeout": task.execution_timeout.total_seconds(),
        "hours": (end.timestamp() - start.timestamp()) / 3600,
        "after": condition and condition.name,
        "feeds": [asset.name for asset in task.outlets],
        "dated": task.render_template(template, {"data_interval_start": start, "data_interval_end": end}),
        "undated": task.render_template(template, {}),
        "emr": [task.cluster, task.waits] if on_emr else None,
    }


if __name__ == "__main__":
    sys.modules["airflow.providers.amazon.aws.operators.emr"] = types.SimpleNamespace(
        EmrAddStepsOperator=EmrAddStepsOperator
    )
    bag = BundleDagBag(sys.argv[1], bundle_path=sys.argv[1])
    assert not bag.import_errors, bag.import_errors
    print(json.dumps({name.removeprefix("upswell_"): describe(dag) for name, dag in bag.dags.items()}))

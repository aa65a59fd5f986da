"""A step as the four tasks of a DAG: wait, count, check, publish. Only `count` starts Spark.

`count` ingests, counts, and writes the next version of the views. It leaves a failed check for `check` to
report, so that the task that turns red is the one that shows the figures.
"""

from typing import Any

from batch_layer.archive.end_offsets import EndOffsets, wait_for_archive
from batch_layer.checks import CheckFailed, audit
from batch_layer.pipeline import check, locked_run
from batch_layer.publish.views import publish_views, wait_until_live
from batch_layer.runtime.context import RunContext, Say
from batch_layer.runtime.private_files import CORRECTIONS
from batch_layer.tables import BASELINES, DAILY, HOURLY
from upswell.settings import Settings
from upswell.storage.cassandra.years import EDITION
from upswell.storage.delta.catalog import APPLICATION

TABLES = {"hourly": HOURLY, "daily": DAILY, "baselines": BASELINES}


def wait_stage(settings: Settings, say: Say) -> None:
    wait_for_archive(settings, EndOffsets.now(settings), say)
    say("The archive holds all that Kafka held.")


def check_stage(settings: Settings, step: str, say: Say) -> dict[str, int]:
    """Says every figure, and returns the messages by outcome."""
    with locked_run(settings, say=say) as run:
        for outcome, messages in sorted(run.job_state.accounts().items()):
            say(f"{outcome}: {messages:,}")
        for what, found, expected in audit(run.catalog, run.job_state):
            say(f"{what}: {found:,} of {expected:,}")
        _require_passed(run, step)
        return run.job_state.accounts()


def publish_stage(settings: Settings, step: str, say: Say) -> dict[str, Any]:
    """Returns the step's asset, with whether it has `changed` since this was last asked."""
    with locked_run(settings, say=say) as run:
        _require_passed(run, step)
        if step in ("hourly", "baselines"):
            publish_views(run)
            wait_until_live(run.store)
        mark, asset = _asset(run, step)
        changed = run.job_state.announced.get(step, 0) != mark
        if changed:
            run.job_state.announced[step] = mark
            run.commit()
        return asset | {"changed": changed}


def _require_passed(run: RunContext, step: str) -> None:
    if failure := run.job_state.failed_checks.get(step):
        raise CheckFailed(failure)
    check(run)


def _asset(run: RunContext, step: str) -> tuple[int, dict[str, Any]]:
    """A number that moves whenever what follows this step has work, and the asset's figures."""
    if step not in TABLES:
        editions = run.store.parts(EDITION).values()
        return sum(one.made_at for one in editions), {"reports": sum(one.scopes for one in editions)}
    table, job_state = TABLES[step], run.job_state
    version = run.catalog.open(table).version()
    waiting = step == "hourly" and (job_state.files.get(CORRECTIONS.name) or job_state.stale_days)
    figures = {
        "table": run.catalog.location(table),
        "version": version,
        "rows": int(run.catalog.listing(table)["rows"].sum()),
    }
    mark = job_state.sequence if waiting else run.catalog.open(table).transaction_version(APPLICATION) or 0
    return mark, figures

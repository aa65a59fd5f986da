"""`upswell batch`."""

import json
import os
import threading
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import click

from upswell.core.errors import EXIT_FAULT
from upswell.core.wording import counted

STEPS = ("hourly", "daily", "baselines", "upkeep", "year", "rebuild")
STAGES = ("wait", "count", "check", "publish")


@click.command()
@click.argument("step", required=False, type=click.Choice(STEPS), metavar="[STEP]")
@click.option("--from", "first", metavar="DATE", help="Count again from this day or RFC 3339 time.")
@click.option(
    "--to", "last", metavar="DATE", help="To the end of this day, or up to this time. Default: now."
)
@click.option("--recount", is_flag=True, help="With rebuild: first make all tables again from the archive.")
@click.option(
    "--stage",
    type=click.Choice(STAGES),
    help="One task of the step, for a scheduler. Only count starts Spark. See docs/airflow.md.",
)
@click.option(
    "--timeout", type=click.IntRange(1, 2**31 - 1), metavar="SECONDS", help="End the run after this long."
)
def batch(
    step: str | None,
    first: str | None,
    last: str | None,
    recount: bool,
    stage: str | None,
    timeout: int | None,
) -> None:
    """Counts the archive exactly, and publishes the result.

    With no STEP, it does all that is due, including all that Kafka held when it started. It finds for itself
    which hours and days have changed. It is safe to repeat, and a second run waits for the first.

    \b
    Steps:
      hourly     hourly counts, and the views behind the 24h window
      daily      daily counts and reports
      baselines  what is usual for each tag
      upkeep     counts days that waited, merges small files and removes old ones
      year       the year in review
      rebuild    puts every view back into an empty Cassandra

    \b
    Examples:
      upswell batch
      upswell batch daily --from 2024-12-01 --to 2024-12-31
    """
    from upswell.settings import load_settings

    settings = load_settings()
    zone = ZoneInfo(settings.report_zone)
    if recount and step != "rebuild":
        raise click.UsageError("--recount goes with the step rebuild.")
    if stage and step in (None, "upkeep", "rebuild"):
        raise click.UsageError("--stage goes with the steps hourly, daily, baselines and year.")
    if last and not first:
        raise click.UsageError("--to needs --from.")
    interval, years = None, None
    if first:
        start = _moment(first, "--from", zone, days_later=0)
        end = _moment(last, "--to", zone, days_later=1) if last else datetime.now(UTC)
        if end < start or (end == start and not _has_time(last)):
            raise click.UsageError("--from is later than --to." if last else "--from is in the future.")
        interval = round(start.timestamp() * 1000), round(end.timestamp() * 1000)
        final = max(start, end - timedelta(milliseconds=1))
        years = (
            range(start.astimezone(zone).year, final.astimezone(zone).year + 1) if step == "year" else None
        )

    if timeout:
        timer = threading.Timer(timeout, _time_out, [timeout])
        timer.daemon = True
        timer.start()

    from batch_layer import stages
    from batch_layer.pipeline import run_batch

    if stage == "wait":
        stages.wait_stage(settings, click.echo)
    elif step and stage in ("check", "publish"):
        task = stages.check_stage if stage == "check" else stages.publish_stage
        click.echo(json.dumps(task(settings, step, click.echo)))
    else:
        run_batch(
            settings, step, interval, years=years, from_archive=recount, staged=bool(stage), say=click.echo
        )


def _time_out(seconds: int) -> None:
    """A run may end at any point. Spark's JVM ends with the process that started it."""
    click.echo(
        f"Error: The run was stopped after {counted(seconds, 'second')}. The next one goes on from here.",
        err=True,
    )
    os._exit(EXIT_FAULT)


def _has_time(text: str | None) -> bool:
    return ":" in (text or "")


def _moment(text: str, option: str, zone: ZoneInfo, days_later: int) -> datetime:
    try:
        if _has_time(text):
            moment = datetime.fromisoformat(text)
        else:
            moment = datetime.combine(date.fromisoformat(text) + timedelta(days_later), time())
        return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
    except (ValueError, OverflowError):
        raise click.BadParameter(f"{text!r} is not a day such as 2024-12-31.", param_hint=option) from None

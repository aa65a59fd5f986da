"""The erasure step of a batch run. It follows the ingest, which counts nothing new of an erased user.

The users' posts are noted before anything is changed, and the note is cleared last. So a run that is cut
short leaves the next one all that it needs, and every part can be repeated.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial

import msgspec
import polars as pl

from batch_layer import maintenance
from batch_layer.aggregate.step import count, count_periods
from batch_layer.archive.positions import Archived
from batch_layer.archive.swaps import swap_files
from batch_layer.checks import audit, require
from batch_layer.days import date_of, days_of
from batch_layer.erasure.messages import Posts, blank_events, scrub_decisions, survey
from batch_layer.erasure.rows import posts_of, remove_posts
from batch_layer.publish.reports import report
from batch_layer.publish.views import expire_views, publish_views, stage_views
from batch_layer.runtime.context import RunContext
from batch_layer.tables import MESSAGES, OF_BATCH, SET_ASIDE
from batch_layer.year.job import publish_years
from upswell.core.moderation.decisions import Decision
from upswell.core.moderation.erasure import ERASED_REASON
from upswell.core.wording import counted
from upswell.storage import erasures
from upswell.storage.cassandra.reports import DAILY_REPORT, DAY_VERSION, SMALL_REPORTS
from upswell.storage.cassandra.views import BATCH_STATE
from upswell.storage.files import read_file, replace_file
from upswell.storage.packing import pack, unpack

PROGRESS = "erasure"


class Progress(msgspec.Struct):
    epoch: int = 0  # of the erasures that are done
    archive: str = ""  # Delta's id of the table that they were done in; a new one was filled from Kafka again
    checked_until: int = 0  # nothing of theirs that was received before this time is left
    # Of the erasure under way:
    under_way: bool = False
    posts: Posts = {}
    days: set[int] = set()
    messages: dict[str, int] = {}


def erase_users(run: RunContext, asked: list[Decision]) -> None:
    """Takes the archived erasures. It costs one small read unless something is left to erase."""
    job_state, catalog = run.job_state, run.catalog
    if not job_state.erased:
        return
    system, root = catalog.filesystem()
    stored = read_file(system, f"{root}/{PROGRESS}")
    progress = unpack(stored, Progress) if stored else Progress()
    whole = job_state.erased.epoch, str(catalog.open(MESSAGES).metadata().id)
    since: int | None = 0
    if (progress.epoch, progress.archive) == whole and not (
        progress.under_way or erasures.unfinished(run.store, asked)
    ):
        since = _first_resent(run, progress.checked_until)
    if since is None:
        return

    def save() -> None:
        run.lock.confirm()
        replace_file(system, f"{root}/{PROGRESS}", pack(progress))

    run.say("Erasing users.")
    clean = _survey(run, since, progress)
    progress.under_way = True
    save()
    hours = remove_posts(run, progress.posts, since)
    progress.days |= days_of(hours, job_state.zone)
    save()
    run.commit()
    _blank_archive(run, since, clean, asked, progress, save)
    if progress.days:
        _republish(run, progress.days)
    maintenance.vacuum(catalog, job_state, hours=0, tables=OF_BATCH)
    if not since:
        run.store.write_as_of(None)
        _erase_decisions(run, asked)
        erasures.finish(run.store, asked, progress.messages, Counter(progress.posts.values()))
        run.commit()
    run.say(f"Erased {counted(sum(progress.messages.values()), 'message')}.")
    progress = Progress(*whole, checked_until=job_state.read_until)
    save()


def _first_resent(run: RunContext, since: int) -> int | None:
    """Receipt of the first message that the ingest has refused since then, as an erased user's."""
    files, refused = run.catalog.files(SET_ASIDE, since), pl.col("reason") == ERASED_REASON
    times = run.catalog.read(SET_ASIDE, files, since, columns=["received"], where=refused)["received"]
    return int(times.to_numpy().min()) if len(times) else None


def _files(run: RunContext, topic: str, since: int) -> dict[str, int]:
    files = Archived(run.catalog).files.filter(pl.col("topic") == topic, pl.col("high_received") >= since)
    return dict(files.select("path", "rows").rows())


def _survey(run: RunContext, since: int, progress: Progress) -> set[str]:
    """Adds to the posts, and returns the files that have been read and hold nothing of the users'."""
    files = _files(run, run.settings.kafka_topic, since)
    work = partial(survey, run.catalog, run.job_state.erased)
    found = dict(zip(files, run.engine.run_sized(list(files), list(files.values()), work), strict=True))
    named = {post: name for one in found.values() for post, name in one.posts.items()}
    progress.posts |= posts_of(run, named, whole=not since)
    return {path for path, one in found.items() if not (one.messages or (one.unsigned and progress.posts))}


def _blank_archive(
    run: RunContext,
    since: int,
    clean: set[str],
    asked: list[Decision],
    progress: Progress,
    save: Callable[[], None],
) -> None:
    """The archive compacts its files meanwhile, so this goes on until it has found every file clean."""
    settings, catalog = run.settings, run.catalog
    blank = partial(blank_events, catalog, run.job_state.erased, progress.posts)
    while True:
        files = {
            path: rows for path, rows in _files(run, settings.kafka_topic, since).items() if path not in clean
        }
        results = run.engine.run_sized(list(files), list(files.values()), blank)
        decisions = [path for path in _files(run, settings.moderation_topic, since) if path not in clean]
        swaps = [swap for swap, _ in results] + [scrub_decisions(catalog, asked, path) for path in decisions]
        clean |= {swap.new if swap else path for path, swap in zip([*files, *decisions], swaps, strict=True)}
        swap_files(settings, catalog, list(filter(None, swaps)))
        kept = set(Archived(catalog).files["path"])
        done = (names for swap, names in results if swap and swap.new in kept)
        progress.messages = dict(sum(done, Counter(progress.messages)))
        save()
        if all(swap.new in kept for swap in filter(None, swaps)):
            return


def _republish(run: RunContext, days: set[int]) -> None:
    """Counts and publishes at once, and keeps no earlier version: a tag or search can be one person's."""
    job_state, store = run.job_state, run.store
    count(run, hourly=True, daily=True)
    job_state.hidden = 0
    count_periods(run, set(), set())
    report(run)
    for day in (str(date_of(day)) for day in days):
        version = store.get(DAY_VERSION, day) or 0
        store.delete(
            DAILY_REPORT,
            [(day, part) for part, one in store.parts(DAILY_REPORT, day).items() if one.version < version],
        )
        store.delete(
            SMALL_REPORTS,
            [
                (day, part)
                for part, one in store.parts(SMALL_REPORTS, day).items()
                if one.joined.version < version
            ],
        )
    stage_views(run, Archived(run.catalog), with_baselines=True)
    for figure in audit(run.catalog, job_state):
        require(*figure)
    publish_views(run)
    if state := store.get(BATCH_STATE):
        expire_views(store, state)
    years = {date_of(day).year for day in days}
    publish_years(run, years | {year + 1 for year in years}, force=True)


def _erase_decisions(run: RunContext, asked: list[Decision]) -> None:
    positions = Archived(run.catalog).last_positions(run.settings.moderation_topic)
    archived_until = positions[0].offset if positions else 0
    erasures.scrub_copies(run.settings, run.store, asked, archived_until)

"""The ingest step: waits for the archive, then takes up new decisions and new messages in one commit."""

from contextlib import suppress

import polars as pl

from batch_layer.archive.end_offsets import EndOffsets, request_commit, unread, wait_for_archive
from batch_layer.archive.positions import ARCHIVE_LOCK, Archived
from batch_layer.days import days_of
from batch_layer.ingest.decisions import write_decisions
from batch_layer.ingest.messages import ingest
from batch_layer.ingest.rule_changes import adopt_rules, archived_decisions
from batch_layer.runtime.context import RunContext
from upswell.core.errors import Unavailable
from upswell.core.moderation.decisions import Decision
from upswell.core.moderation.erasure import scrubbed
from upswell.core.moderation.rules import Rules
from upswell.core.wording import counted
from upswell.storage.decisions import restore
from upswell.storage.locks import named_lock


def ingest_new(run: RunContext, patient: bool) -> tuple[Archived, list[Decision]]:
    """Returns the erasures too. One that is not `patient` goes on without Kafka or the archive."""
    job_state, settings = run.job_state, run.settings
    archived, kafka_ends = _catch_up(run, patient)
    ends = kafka_ends.ends(archived) if kafka_ends else {}
    moderation = pl.col("topic") == settings.moderation_topic
    decisions = archived_decisions(run.catalog, unread(archived, moderation, {}, ends))
    erasures = [one for one in decisions if one.action == "erase"]
    decisions = scrubbed(decisions, erasures)
    run.store.write_as_of(None)  # the API writes these rows too
    restore(run.store, decisions)
    if job_state.zone != settings.report_zone:
        job_state.zone, job_state.changed_days = settings.report_zone, {}
        job_state.stale_days = job_state.days.keys() | days_of(job_state.hours, job_state.zone)
    rules = Rules.from_decisions(decisions)
    adopt_rules(run.engine, run.catalog, job_state, rules)
    write_decisions(run, decisions)
    job_state.blocked, job_state.erased = sorted(rules.blocked), rules.erased
    if parts := unread(archived, pl.col("topic") == settings.kafka_topic, job_state.offsets, ends):
        run.say("Taking in new messages.")
        before = job_state.messages
        ingest(run.engine, run.catalog, job_state, parts)
        for part in parts:
            place = part.log, part.partition
            job_state.offsets[place] = max(part.end, job_state.offsets.get(place, 0))
        job_state.views_stale = True
        run.say(f"Took in {counted(job_state.messages - before, 'message')}.")
    job_state.read_until = max(job_state.read_until, kafka_ends.at if kafka_ends else archived.read_until())
    run.commit()
    return archived, erasures


def _catch_up(run: RunContext, patient: bool) -> tuple[Archived, EndOffsets | None]:
    settings = run.settings
    if not patient:
        with suppress(Unavailable):
            kafka_ends, archived = EndOffsets.now(settings), Archived(run.catalog)
            if named_lock(settings, ARCHIVE_LOCK).taken():
                return wait_for_archive(settings, kafka_ends, run.say), kafka_ends
            if not kafka_ends.missing(archived):
                return archived, kafka_ends
        return Archived(run.catalog), None
    kafka_ends, archived = EndOffsets.now(settings), Archived(run.catalog)
    if not (missing := kafka_ends.missing(archived)):
        return archived, kafka_ends
    if any(topic == settings.kafka_topic for topic, _ in missing):
        run.say("Starting Spark.")
        request_commit(run.catalog)
        run.engine.session()  # while the archive catches up
    return wait_for_archive(settings, kafka_ends, run.say), kafka_ends

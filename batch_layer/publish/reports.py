"""The report step: brings every daily report up to the messages that have been ingested."""

from batch_layer.aggregate.step import count_periods
from batch_layer.days import date_of
from batch_layer.publish.daily_reports import publish_reports
from batch_layer.publish.report_corrections import correct_reports
from batch_layer.runtime.context import RunContext
from batch_layer.runtime.private_files import CORRECTIONS
from upswell.core.wording import counted
from upswell.storage.cassandra.reports import DAY_BEHIND, REPORTED_UNTIL, reported_until


def report(run: RunContext) -> None:
    job_state, store = run.job_state, run.store
    # Corrections can't be applied twice, or to a report that is not there.
    again = job_state.patching | (job_state.unreported_days & job_state.changed_days.keys())
    again |= job_state.stale_days | (job_state.changed_days.keys() - job_state.days.keys())
    if job_state.files.get(CORRECTIONS.name):
        days = {day for day, changed in job_state.changed_days.items() if changed.logged} - again
        if days:
            job_state.patching |= days
            run.commit()
            again |= correct_reports(run, days)
            run.say(f"Corrected the reports of {counted(len(days), 'day')}.")
        del job_state.files[CORRECTIONS.name]
        job_state.stale_days |= again
        job_state.patching = set()
        run.commit()
    if again:
        count_periods(run, set(), again)
    if job_state.unreported_days:
        publish_reports(run)
        run.say(f"Published the reports of {counted(len(job_state.unreported_days), 'day')}.")
        job_state.unreported_days = set()
        run.commit()
    behind = {str(date_of(day)) for day, changed in job_state.changed_days.items() if not changed.logged}
    until = reported_until(store) or 0
    store.put_many(DAY_BEHIND, [("", day, until) for day in behind - store.parts(DAY_BEHIND).keys()])
    store.put(REPORTED_UNTIL, job_state.read_until)

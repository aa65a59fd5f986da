"""Amortised recounts: which changed hours and days a run counts again, and which wait.

Counting a period again reads all of its uses. That is done at once where it is cheap, or where a fair share
of the period has changed. The other changes reach the views as corrections, and their periods are counted in
the daily upkeep, those that have waited longest first.
"""

from collections.abc import Iterable, Mapping

from batch_layer.days import RECENT_HOURS_LENGTH, day_start, days_of, hours_of
from batch_layer.runtime.job_state import ChangedDay, Hour, JobState
from upswell.core.scoring.history import HISTORY
from upswell.core.windows import DAY
from upswell.storage.delta.table import HIGHEST

# Reading this many uses costs about as much as starting Spark. The other limits are multiples of it.
CHEAP_USES = 1_000_000
OPEN_DAY, UPKEEP = 20, 50
FAIR_SHARE = 0.05


def logged_before(job_state: JobState, messages: int) -> int:
    """Changes to earlier times become corrections. So do later ones, if the messages are few."""
    return HIGHEST if job_state.days and messages <= CHEAP_USES // 10 else job_state.cutoff


def note_changes(job_state: JobState, changed: Mapping[int, int], logged_before: int) -> None:
    """Takes the number of uses that came or went in each hour."""
    for hour, uses in changed.items():
        job_state.hours.setdefault(hour, Hour())
        job_state.changed_hours[hour] = job_state.changed_hours.get(hour, 0) + uses
        for day in days_of([hour], job_state.zone):
            noted = job_state.changed_days.setdefault(day, ChangedDay(job_state.sequence))
            noted.uses += uses
            noted.logged &= hour < logged_before


def mark_stale(job_state: JobState, hours: Iterable[int]) -> None:
    """For changes that no correction describes."""
    hours = set(hours) & job_state.hours.keys()
    job_state.stale_hours |= hours
    job_state.stale_days |= days_of(hours, job_state.zone)
    if (window := job_state.window) and any(
        0 < window.cutoff - hour <= RECENT_HOURS_LENGTH for hour in hours
    ):
        job_state.window = None
    if any(0 < job_state.baselines_cutoff - hour <= HISTORY for hour in hours):
        job_state.baselines_cutoff = 0


def due_hours(job_state: JobState) -> set[int]:
    changed = job_state.changed_hours
    cheap = job_state.uses_in(changed) <= CHEAP_USES
    return job_state.stale_hours | {
        hour
        for hour, uses in changed.items()
        if cheap or hour >= job_state.cutoff or uses >= FAIR_SHARE * job_state.hours[hour].uses
    }


def due_days(job_state: JobState) -> set[int]:
    sizes = {day: job_state.uses_on(day) for day in job_state.changed_days}
    cheap, due = sum(sizes.values()) <= CHEAP_USES, set(job_state.stale_days)
    for day, changed in job_state.changed_days.items():
        share = changed.uses / max(sizes[day], 1)
        if day_start(day + 1, job_state.zone) > job_state.read_until and sizes[day] > OPEN_DAY * CHEAP_USES:
            wanted = share >= 0.5  # a large day that is not over, each time that it has doubled
        else:
            wanted = cheap or not changed.logged or share >= FAIR_SHARE
        if wanted or day not in job_state.days or day in job_state.unreported_days:
            due.add(day)
    return due


def longest_waiting(job_state: JobState) -> set[int]:
    """The days of one upkeep: at least as many uses as the two largest of them hold."""
    sizes = {day: job_state.uses_on(day) for day in job_state.changed_days}
    left, days = max(UPKEEP * CHEAP_USES, 2 * max(sizes.values(), default=0)), set()
    for day in sorted(sizes, key=lambda day: (job_state.changed_days[day].since, -day)):
        if (left := left - sizes[day]) >= 0:
            days.add(day)
    return days


def changed_hours_of(job_state: JobState, days: Iterable[int]) -> set[int]:
    return {hour for day in days for hour in hours_of(day, job_state.zone)} & job_state.changed_hours.keys()


def note_counted(job_state: JobState, hours: set[int], days: set[int]) -> None:
    history = [hour for hour in job_state.hours if 0 < job_state.baselines_cutoff - hour <= HISTORY]
    job_state.baselines_changed += sum(
        job_state.changed_hours.get(hour, 0) for hour in hours.intersection(history)
    )
    # Baselines follow their clock, unless making them is cheap or a hundredth of their history has changed.
    size = job_state.uses_in(history)
    if job_state.baselines_changed and (size <= CHEAP_USES or job_state.baselines_changed >= size / 100):
        job_state.baselines_cutoff = job_state.baselines_changed = 0
    for time in (*hours, *(day_start(day + 1, job_state.zone) - 1 for day in days)):
        job_state.summaries.pop(time // DAY, None)
    job_state.stale_hours -= hours
    job_state.stale_days -= days
    job_state.changed_hours = {
        hour: uses for hour, uses in job_state.changed_hours.items() if hour not in hours
    }
    job_state.changed_days = {day: how for day, how in job_state.changed_days.items() if day not in days}
    job_state.unreported_days |= days
    job_state.days |= dict.fromkeys(days, job_state.sequence + 1)

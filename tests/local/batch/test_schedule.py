from itertools import pairwise

from upswell.core.windows import HOUR, MINUTE, SECOND
from upswell.local.batch.schedule import Backlog, LastRun, Schedule

NOON = 1_800_014_400_000
RUN_SECONDS = 20


def starts(seconds, backlog=lambda second: Backlog(), begin=NOON + 10 * MINUTE, fails=False, **options):
    """The seconds, from `begin`, at which runs start."""
    schedule = Schedule(options.pop("last", LastRun()), begin, options.pop("hourly", True))
    found, second = [], 0
    while second < seconds:
        now = begin + second * SECOND
        if schedule.due(now, backlog(second), schedule.last.finished_at > 0, **options):
            found.append(second)
            if fails:
                schedule.failed(now)
            else:
                schedule.succeeded(now, now + RUN_SECONDS * SECOND, backlog(second), published=True)
                second += RUN_SECONDS
        second += 1
    return found


def old_posts(*seconds):
    def backlog(second):
        past = [one for one in seconds if one <= second]
        return Backlog(NOON + 10 * MINUTE + past[-1] * SECOND if past else 0)

    return backlog


def test_it_runs_a_minute_into_each_hour():
    assert starts(2 * 3600) == [51 * 60, 111 * 60]


def test_no_hourly_run_without_messages_or_beside_airflow():
    assert starts(3600, empty=True) == starts(3600, hourly=False) == []


def test_an_hour_that_ended_while_it_was_down_is_made_up_for():
    assert starts(60, last=LastRun(NOON - 5 * HOUR, NOON - 5 * HOUR)) == [0]


def test_history_gets_one_run_when_it_has_finished_loading():
    assert starts(600, old_posts(*range(5, 100, 3))) == [98 + 8]


def test_what_comes_during_a_run_gets_another():
    assert starts(600, old_posts(0, 15)) == [8, 37]


def test_a_trickle_of_late_posts_does_not_keep_batch_running():
    found = starts(3000, old_posts(*range(0, 3000, 15)))
    assert len(found) < 12
    assert max(later - earlier for earlier, later in pairwise(found)) < 11 * 60


def test_deletes_that_never_pause_are_settled_too():
    assert starts(700, old_posts(*range(700))) == [600]


def test_a_ban_and_its_lifting_each_get_a_run():
    assert starts(600, lambda second: Backlog(rules=7 * (10 <= second < 100))) == [18, 108]


def test_a_failed_run_is_tried_again_ever_more_slowly():
    assert starts(300, old_posts(0), fails=True) == [8, 38, 98, 218]


def test_but_soon_once_a_server_is_back():
    schedule = Schedule(LastRun(failures=9, failed_at=NOON), NOON)
    schedule.server_away()
    assert schedule.due(NOON + MINUTE, Backlog(), published=True) == "the last run failed"
    schedule.started()
    schedule.failed(NOON + MINUTE)
    assert schedule.due(NOON + 30 * MINUTE, Backlog(), published=True) is None


def test_lost_views_are_published_again():
    assert starts(60, last=LastRun(NOON + MINUTE, published=True)) == [0]


def test_so_are_those_that_another_run_had_published():
    schedule = Schedule(LastRun(), NOON, hourly=False)
    assert schedule.due(NOON, Backlog(), published=True) is None
    assert schedule.due(NOON + SECOND, Backlog(), published=False) == "its views are missing"

from datetime import date

import polars as pl
import pytest
from msgspec.structs import replace

from batch_layer.days import date_of
from batch_layer.year.frame import Frame, day_number
from batch_layer.year.job import is_due
from upswell.core.windows import DAY, HOUR
from upswell.storage.cassandra.years import Edition

LARGE = Edition(made_at=100 * DAY + HOUR, outline=1, rules=1, source=1, uses=10**9)
AN_HOUR_ON = replace(LARGE, made_at=LARGE.made_at + HOUR, source=2, uses=10**9 + 10**5)


def test_an_hour_of_posts_does_not_have_a_large_year_read_again_unless_it_is_asked_for():
    assert not is_due(LARGE, AN_HOUR_ON, "UTC", thrifty=True)
    assert is_due(LARGE, AN_HOUR_ON, "UTC", thrifty=False)


@pytest.mark.parametrize(
    "change", [{"made_at": 101 * DAY}, {"rules": 2}, {"uses": 11 * 10**8}, {"outline": 2, "source": 1}]
)
def test_a_new_day_a_ban_a_backfill_or_a_setting_does(change):
    assert is_due(LARGE, replace(AN_HOUR_ON, **change), "UTC", thrifty=True)


def test_a_small_year_follows_every_post():
    assert is_due(replace(LARGE, uses=9_000), replace(AN_HOUR_ON, uses=9_001), "UTC", thrifty=True)


def test_a_year_whose_counts_stand_is_left_alone():
    assert not is_due(LARGE, replace(LARGE, made_at=900 * DAY, rules=2), "UTC", thrifty=False)


@pytest.mark.parametrize(
    ("first", "last", "goes_on", "until"),
    [
        ((2023, 1, 1), (2024, 2, 29), False, (2023, 2, 28)),
        ((2023, 1, 1), (2024, 2, 29), True, (2023, 12, 31)),
        ((2023, 11, 1), (2024, 3, 1), False, (2023, 12, 31)),
    ],
)
def test_a_part_year_is_compared_with_the_same_part_of_the_year_before(first, last, goes_on, until):
    days = [day_number(*first), day_number(*last)]
    frame = Frame.of(2024, pl.DataFrame({"scope": "global", "day": days, "uses": 1, "rows": 1}), goes_on)
    assert tuple(map(date_of, frame.compared)) == (date(*first), date(*until))

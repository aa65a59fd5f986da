"""Deletes, edits, bans and aliases reach every window with the next micro-batch."""

import pytest

from tests.support.batch_views import publish_batch
from tests.support.posts import NOON, delete, post, rules
from upswell.core.windows import HOUR, MINUTE, SECOND, WINDOWS


def people(tags, count, time=NOON, name="u"):
    return [post(tags, time, userId=f"{name}{n}") for n in range(count)]


def figures(shards, tag):
    """Bounds and authors, if all windows agree on them."""
    [found] = {(page.count_bounds, page.authors) for page in (shards.page(tag, window) for window in WINDOWS)}
    return found


def trends(shards):
    return [entry.hashtag for entry in shards.merged("1h").ranker.rank("trending", 10)]


def test_one_account_that_posts_and_deletes_leaves_a_story_as_it_was(shards):
    flood = [post("flood", NOON, userId="flooder") for _ in range(70)]
    shards.micro_batch(NOON, people("flood", 60) + flood)
    shards.micro_batch(NOON + SECOND, map(delete, flood))
    assert (figures(shards, "flood"), trends(shards)) == (((60, 60), 60), ["flood"])


def test_a_ban_and_its_lifting_move_the_authors_posts(shards):
    shards.micro_batch(NOON, people("fire", 60) + [post("fire", NOON, userId="flooder") for _ in range(560)])
    shards.rules = rules("ban flooder")
    shards.micro_batch(NOON + SECOND, [post("fire", NOON, userId="flooder")])
    assert (figures(shards, "fire"), trends(shards)) == (((60, 60), 60), ["fire"])
    shards.rules = rules("ban flooder", "unban flooder")
    shards.micro_batch(NOON + 2 * SECOND)
    assert figures(shards, "fire") == ((621, 621), 61)


@pytest.mark.parametrize("banned", [False, True])
def test_forty_of_a_hundred_posts_are_retracted_also_after_batch(shards, banned):
    start = NOON - MINUTE
    gone = [post("a", start, userId="x") for _ in range(40)]
    events = people("a", 60, start) + gone
    shards.micro_batch(start, events)
    publish_batch(shards.store, events, NOON, NOON)
    shards.micro_batch(NOON)
    shards.rules, deletes = (rules("ban x"), []) if banned else (rules(), list(map(delete, gone)))
    shards.micro_batch(NOON + SECOND, deletes)
    assert figures(shards, "a") == ((60, 60), 60)
    publish_batch(shards.store, events + deletes, NOON, NOON + MINUTE, rules=shards.rules, banned={"x"})
    shards.micro_batch(NOON + MINUTE)
    assert figures(shards, "a") == ((60, 60), 60)


def test_an_edit_keeps_its_posts_time_and_place_and_a_delete_wins(shards):
    first = post("old", NOON - 20 * MINUTE, region="x")
    edit = {"kind": "edit", "postId": first["postId"], "region": "y"}
    shards.micro_batch(NOON, [first, edit | {"hashtags": ["between"]}])
    shards.micro_batch(NOON + SECOND, [edit | {"hashtags": ["new"]}])
    assert (shards.counts("5m"), shards.counts("1h", "region:x")) == ({}, {"new": 1})
    shards.micro_batch(NOON + 2 * SECOND, [delete(first), edit | {"hashtags": ["again"]}])
    assert shards.counts("24h") == {}


def test_aliased_tags_count_a_post_and_an_author_once(shards):
    shards.micro_batch(NOON, [*people("a", 150), *people("b", 150), *people("c b", 70)])
    shards.rules = rules("alias b a", "alias c a")
    assert figures(shards, "a") == ((220, 440), 150)  # before the stream has heard of it
    shards.micro_batch(NOON + SECOND)
    assert figures(shards, "c") == ((370, 370), 150)


def test_a_block_beside_an_alias_widens_no_bounds(shards):
    shards.rules = rules("alias b a", "block bad")
    shards.micro_batch(NOON, [*people("a", 9), *people("bad", 80), *people("other", 5)])
    assert [figures(shards, tag) for tag in ("a", "other", "bad")] == [((9, 9), 9), ((5, 5), 5), ((0, 0), 0)]


def test_a_story_outlasts_the_ban_of_thousands_who_joined_it(shards):
    shards.micro_batch(NOON, people("story", 60) + people("story", 5_000, name="bot"))
    shards.rules = rules(*(f"ban bot{n}" for n in range(5_000)))
    shards.micro_batch(NOON + SECOND)
    assert (figures(shards, "story"), trends(shards)) == (((60, 60), 60), ["story"])


def test_the_next_tags_move_up_when_the_leaders_are_deleted(shards):
    leading = [post(f"top{n % 300}", NOON) for n in range(900)]
    shards.micro_batch(NOON, leading + [post(f"rest{n}", NOON) for n in range(50)])
    shards.micro_batch(NOON + SECOND, map(delete, leading))
    assert shards.counts("5m") == {f"rest{n}": 1 for n in range(50)}


def test_a_repeat_is_not_taken_for_its_post_once_that_is_forgotten(shards, monkeypatch):
    for name in ("SPARE_BYTES", "FINAL_BYTES"):
        monkeypatch.setattr(f"speed_layer.state.post_log.{name}", 0)
    undated = {"postId": "1", "hashtags": ["a"]}
    shards.micro_batch(NOON, [undated])
    shards.micro_batch(NOON + 50 * MINUTE, [undated, post("a", NOON + 50 * MINUTE)])
    for minute in (63, 64):
        shards.micro_batch(NOON + minute * MINUTE)
    shards.micro_batch(NOON + HOUR + 5 * MINUTE, [delete(undated)])
    assert (shards.heartbeat.forgotten_until, shards.counts("1h")) == (NOON, {"a": 1})

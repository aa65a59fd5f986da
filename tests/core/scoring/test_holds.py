from dataclasses import replace

import polars as pl
import pytest

from tests.support.scenes import CLIENTS, NOW, names, posts, ranker, replay, steady
from upswell.core.answer import SORTS
from upswell.core.events.tags import tag_hash
from upswell.core.moderation.rules import Decision, Rules
from upswell.core.scoring.explain import explain
from upswell.core.scoring.ranking import Policy
from upswell.core.windows import DAY, HOUR, ONE_HOUR, SECOND

REGIONS = ("north", "south", "east", "west", "isles")
USUAL = steady("usual", 10, days=3, client=CLIENTS, region=REGIONS)
FARM = posts("a", 40, length=90 * SECOND, client="bot", userCreatedAt=NOW - DAY)
PEOPLE = posts("b", 20, client=CLIENTS)


def reasons(scene):
    return {hold.hashtag: " ".join(hold.reasons) for hold in scene.held()}


def decided(scene, *decisions, **policy):
    rules = Rules.from_decisions(Decision(action=action, subject=tag) for action, tag in decisions)
    return replace(scene, policy=Policy(rules, **policy))


@pytest.mark.parametrize("history", [[], [USUAL]])
def test_fifty_accounts_do_not_outrank_three_hundred_people(history):
    scene = ranker(*history, posts("a", 10_000, authors=50), posts("b", 300))
    assert names(scene) == ["b"]
    assert reasons(scene) == {"a": "Few authors for its posts: 200 posts each."}
    assert names(decided(scene, ("approve", "a"))) == ["b", "a"]


@pytest.mark.parametrize("history", [[], [USUAL]])
def test_day_old_accounts_are_held(history):
    scene = ranker(*history, FARM, PEOPLE)
    assert names(scene) == ["b"]
    assert "Mostly new accounts: 100%" in reasons(scene)["a"]


def test_a_hold_hides_a_tag_from_trends_but_not_from_counts():
    scene = ranker(FARM, PEOPLE)
    assert [sort for sort in SORTS if "a" in names(scene, sort)] == ["count", "authors"]
    assert scene.hidden == {tag_hash("a")}


def test_a_held_tags_page_has_its_counts_and_no_reason():
    scene = ranker(FARM, PEOPLE)
    told = explain(scene, tag_hash("a"))
    assert (told.listed, told.count, told.authors, told.score) == (False, 40, 40, None)
    assert told.reason == "Not trending: 40 authors used it, but it is not in the list at present."
    assert explain(decided(scene, ("reject", "a")), tag_hash("a")) == told
    assert explain(decided(scene, ("block", "a")), tag_hash("a")) == explain(scene, tag_hash("unused"))


def test_one_client_is_held_only_where_that_is_unusual():
    crowd = posts("a", 40, client="ios")
    assert "one client" in reasons(ranker(USUAL, crowd, PEOPLE))["a"]
    assert names(ranker(crowd, PEOPLE)) == ["a", "b"]
    assert names(ranker(steady("usual", 10, days=3, client="ios"), crowd)) == ["a"]
    assert names(ranker(USUAL, posts("few", 5, client="ios"), posts("unnamed", 40))) == ["unnamed", "few"]


def test_a_local_story_is_not_held_for_being_local():
    flood = posts("flood", 200, region="isles", client=CLIENTS)
    for region in (None, "isles"):
        assert names(ranker(USUAL, flood, region=region)) == ["flood"]
    ring = posts("ring", 200, authors=40, region="isles", client=CLIENTS)
    assert list(reasons(ranker(USUAL, flood, ring))) == ["ring"]


def test_a_new_site_holds_nothing():
    new = {"userCreatedAt": NOW - HOUR, "client": "web", "region": "town"}
    assert names(ranker(posts("hello", 40, **new), posts("launch", 20, **new))) == ["hello", "launch"]


def test_a_blocked_tag_is_on_no_list_and_the_list_still_fills():
    scene = ranker(posts("BADTAG", 100), *(posts(f"tag{number}", 6) for number in range(4)))
    scene = decided(scene, ("block", "BadTag"))
    for sort in SORTS:
        assert names(scene, sort, 3) == ["tag0", "tag1", "tag2"]


def test_review_of_all_new_trends():
    scene = ranker(USUAL, *(posts(f"tag{number}", 6 + number) for number in range(10)))
    waiting = decided(scene, review_all=True)
    assert names(waiting) == []
    assert list(reasons(waiting)) == [f"tag{number}" for number in reversed(range(10))]
    settled = decided(scene, ("approve", "tag1"), ("reject", "tag2"), ("block", "tag3"), review_all=True)
    assert names(settled) == ["tag1"]
    assert len(settled.held()) == 7
    assert "tag2" in names(settled, "count") and "tag2" not in names(settled, "velocity")


def test_approving_an_alias_approves_the_tag_that_it_counts_as():
    decisions = Decision(action="alias", subject="á", target="a"), Decision(action="approve", subject="á")
    scene = replace(ranker(FARM, PEOPLE), policy=Policy(Rules.from_decisions(decisions)))
    assert "a" in names(scene)


def test_deleted_posts_leave_the_lists_and_the_baselines():
    smear = steady("smear", 20, days=3)
    deletes = smear.select("postId", "timestamp").with_columns(kind=pl.lit("delete"))
    (answer,) = replay(USUAL, smear, deletes, posts("news", 10), posts("smear", 1)).answers(
        ONE_HOUR, "count", 9
    )
    rows = {row.hashtag: (row.count, row.expected) for row in answer.trending}
    assert (rows["news"], rows["smear"]) == ((10, 0), (1, 0))

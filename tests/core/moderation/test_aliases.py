from msgspec.structs import replace

from tests.support.posts import rules
from tests.support.services.api import candidates
from upswell.core.moderation.aliases import merge_aliases


def merged(counts, *decisions, ceiling=0, before=()):
    """Counts that were made under the aliases `before`, as today's rules show them."""
    return merge_aliases(
        replace(candidates(counts), ceiling=ceiling), rules(*decisions), [rules(*before).aliases]
    )


def bounds(found):
    rows = zip(found.names, found.tags.tolist(), found.low.tolist(), found.high.tolist(), strict=True)
    return {name: (low - found.overlaps.get(tag, 0), low, high) for name, tag, low, high in rows}


def test_counts_made_before_an_alias_add_up_within_honest_bounds():
    found = merged({"català": 3, "catala": 2, "other": 4}, "alias catala Català")
    assert bounds(found) == {"català": (3, 5, 5), "other": (4, 4, 4)}


def test_counts_made_under_the_alias_stay_as_they_are():
    assert bounds(merged({"b": 5}, "alias a b", ceiling=3, before=["alias a b"])) == {"b": (5, 5, 5)}


def test_after_an_alias_is_lifted_its_posts_may_be_of_either_tag():
    assert bounds(merged({"b": 5, "a": 0}, before=["alias a b"])) == {"b": (0, 5, 5), "a": (0, 0, 5)}


def test_a_target_that_nobody_used_takes_the_moderators_spelling():
    assert bounds(merged({"nyc": 2}, "alias nyc NewYork")) == {"NewYork": (2, 2, 2)}


def test_an_alias_that_was_left_out_widens_the_bounds():
    found = merged({"b": 50, "c": 40}, "alias a b", "alias x y", ceiling=7)
    assert bounds(found) == {"b": (50, 50, 57), "c": (40, 40, 40)}
    assert found.ceiling == 14


def test_no_candidates_stay_none():
    assert merged({}, "alias a b", ceiling=1).names == []

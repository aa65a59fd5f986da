import json
import pickle
import random
from collections import Counter

import polars as pl
import pytest

from upswell.core.events.parsing import parse_messages
from upswell.core.events.tags import tag_hash
from upswell.core.hashing import hash_text
from upswell.core.moderation.decisions import BadDecision, Decision, asked
from upswell.core.moderation.rules import Rules, apply_rules


def dated(*lines):
    """Each line is "action subject [target]", and later than the one before."""
    words = [[*line.split(), ""] for line in lines]
    return [Decision(at=at, action=one[0], subject=one[1], target=one[2]) for at, one in enumerate(words)]


def rules(*lines):
    return Rules.from_decisions(dated(*lines))


def tags(*names):
    return {tag_hash(name) for name in names}


def messages(*posts):
    events = [{"postId": f"p{n}", "userId": user, "hashtags": used} for n, (user, used) in enumerate(posts)]
    return parse_messages(pl.Series([json.dumps(event).encode() for event in events], dtype=pl.Binary), 0)


def test_a_block_covers_every_spelling():
    assert rules("block BadTag").blocked == tags("#BADTAG") == tags("ＢａｄＴａｇ")


@pytest.mark.parametrize(
    ("made", "lifted"),
    [
        ("block a", "unblock A"),
        ("ban u", "unban u"),
        ("alias a b", "unalias A"),
        ("approve a", "reopen A"),
        ("reject a", "reopen A"),
    ],
)
def test_any_decision_can_be_lifted_and_made_again(made, lifted):
    assert rules(made) != Rules()
    assert rules(made, lifted) == Rules()
    assert rules(made, lifted, made) == rules(made)


def test_a_verdict_replaces_the_one_before():
    found = rules("approve a", "reject a")
    assert (found.approved, found.rejected) == (set(), tags("a"))


def test_user_ids_keep_their_case():
    assert list(rules("ban Ann", "unban ann").banned) == [hash_text("Ann")]


def test_chains_end_at_their_last_tag():
    found = rules("alias a b", "alias b C", "alias d a")
    assert found.aliases == dict.fromkeys(tags("a", "b", "d"), tag_hash("c"))
    assert found.alias_names == {tag_hash("c"): "C"}


def test_the_alias_that_closes_a_circle_is_left_out():
    assert rules("alias a b", "alias b c", "alias c a", "alias d D") == rules("alias a b", "alias b c")


@pytest.mark.parametrize("side", "abc")
def test_a_block_on_either_side_of_an_alias_covers_both(side):
    assert rules("alias a b", "alias c b", f"block {side}").blocked == tags(*"abc")
    assert rules("alias a b", f"block {side}", "unalias a").blocked == tags(side)


def test_order_and_repeats_of_delivery_change_nothing():
    chance = random.Random(1)
    actions = ["block", "unblock", "ban", "unban", "alias", "alias", "unalias", "approve", "reject", "reopen"]
    for _ in range(20):
        made = [
            Decision(at=chance.randrange(5), action=action, subject=chance.choice("abcAB"), target=target)
            for action, target in zip(chance.choices(actions, k=20), chance.choices("abc", k=20), strict=True)
        ]
        found = Rules.from_decisions(made)
        assert Rules.from_decisions(chance.sample(made * 2, 40)) == found
        assert not set(found.aliases) & set(found.aliases.values())


def test_a_ban_costs_workers_eight_bytes():
    many = Rules.from_decisions(Decision(action="ban", subject=f"user_{n}") for n in range(20_000))
    assert len(pickle.dumps(many)) < 20_000 * 8 + 500
    assert pickle.loads(pickle.dumps(many)) == many


def test_rules_that_touch_nothing_copy_nothing():
    parsed = messages(("u", ["a"]))
    assert apply_rules(parsed, Rules()) is parsed
    assert apply_rules(parsed, rules("ban v", "alias b c", "block a")) is parsed


def test_bans_and_aliases_agree_with_a_plain_count():
    chance = random.Random(2)
    posts = [(chance.choice("uvw"), chance.sample("abcde", chance.randrange(5))) for _ in range(300)]
    parsed = messages(*posts)
    before = parsed.uses.clone()
    found = apply_rules(parsed, rules("ban v", "alias a b", "alias b c"))
    ends = {"a": "c", "b": "c"}
    kept = [{ends.get(tag, tag) for tag in used} for user, used in posts if user != "v"]
    assert Counter(found.uses["spelling"]) == Counter(tag for used in kept for tag in used)
    assert found.uses["tag"].to_list() == [tag_hash(name) for name in found.uses["spelling"]]
    assert found.uses["row"].is_sorted()
    assert found.posts.height == 300
    assert parsed.uses.equals(before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("block", " # "), "tag: is empty"),
        (("block", "a" * 501), "tag: is longer"),
        (("block", "a\x1b[0m"), "tag: holds a control"),
        (("block", "caf\udce9"), "tag: is not valid Unicode"),
        (("ban", ""), "userId: is empty"),
        (("alias", "a", "#"), "target: is empty"),
        (("block", "a", "", "x" * 201), "note: is longer"),
    ],
)
def test_bad_input_names_its_field(arguments, message):
    with pytest.raises(BadDecision, match=message):
        asked(*arguments)

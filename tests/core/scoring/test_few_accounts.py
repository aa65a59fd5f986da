"""No few accounts decide: fewer than `min_authors` can neither make a trend nor unmake one."""

import random

import polars as pl
import pytest

from tests.support.scenes import CLIENTS, NOW, entry, names, parsed, posts, ranker, steady
from upswell.core.answer import SORTS
from upswell.core.events.tags import tag_hash
from upswell.core.hashing import hash_texts
from upswell.core.moderation.decisions import Decision
from upswell.core.moderation.rules import Rules, apply_rules
from upswell.core.scoring.explain import explain
from upswell.core.windows import DAY, HOUR, MINUTE, WINDOWS
from upswell.offline.replay import Replay

REGIONS = ("north", "south", "east", "west", "isles")
VARIED = {"client": CLIENTS, "region": REGIONS}
USUAL = [steady(tag, rate, days=3, **VARIED) for tag, rate in {"big": 48, "middle": 24, "small": 6}.items()]
# Ids can be chosen, and these lead every sample.
_IDS = [f"chosen{number}" for number in range(5_000)]
FIRST_IN_SAMPLES = [name for _, name in sorted(zip(hash_texts(_IDS), _IDS, strict=True))[:4]]


def reasons(holds):
    return {hold.hashtag: " ".join(hold.reasons) for hold in holds}


def with_tags(frame, tags):
    return frame.with_columns(hashtags=pl.lit(list(tags)))


def random_acts(rng, accounts, stories):
    """Floods, stuffing, rings and noise, with any signals; and deletes of some of it."""
    own = [f"own{number}" for number in range(rng.choice([1, 12, 40]))]
    traits = {
        "userWeight": tuple(rng.choice([0.0, 0.05, 1.0]) for _ in accounts),
        "userCreatedAt": tuple(rng.choice([NOW - HOUR, NOW - 900 * DAY]) for _ in accounts),
        "client": rng.choice(["script", "ios", CLIENTS]),
        "region": rng.choice(["isles", REGIONS]),
    }
    for _ in range(rng.randint(1, 6)):
        count, actors = rng.choice([4, 50, 1_500]), rng.randint(1, 4)
        targets = rng.choice([stories, own, own + stories, ["big", "middle", "small"], None])
        act = posts("noise", count, authors=actors, userId=tuple(accounts), **traits)
        if targets is None:
            act = act.with_columns(hashtags=pl.concat_list(pl.format("own{}", "postId")))
        elif count < 100 and rng.random() < 0.5:
            act = with_tags(act, targets)
        else:
            act = act.with_columns(hashtags=pl.Series([[rng.choice(targets)] for _ in range(count)]))
        yield act
        if rng.random() < 0.3:
            yield act.select("postId", "timestamp", kind=pl.lit("delete")).head(rng.randint(1, count))


@pytest.mark.parametrize("seed", range(40))
def test_four_accounts_neither_make_a_trend_nor_unmake_one(seed):
    rng = random.Random(seed)
    history = rng.choice([[], USUAL])
    stories = {
        "tiny": posts("tiny", 5, client=rng.choice(["ios", CLIENTS])),
        "local": posts("local", rng.randint(5, 30), client=CLIENTS, region="isles"),
        "young": posts("young", 9, userCreatedAt=(NOW - DAY, NOW - 99 * DAY, NOW - 99 * DAY)),
        "wide": posts("wide", 300, **VARIED),
        "small": posts("small", 40, userId=None, **VARIED),
    }
    accounts = rng.choice([FIRST_IN_SAMPLES, [f"s{seed}-{number}" for number in range(4)]])
    bans = Rules.from_decisions(
        Decision(action="ban", subject=one) for one in accounts[: rng.choice([0, 0, 2])]
    )
    acts = list(random_acts(rng, accounts, list(stories)))
    replay = Replay([apply_rules(parsed(*history, *stories.values(), *acts), bans)])
    for window in WINDOWS.values():
        scene = next(replay.rankers(window, "trending", 100, [NOW]))
        trends = names(scene, k=100)
        assert set(stories) - {"small"} <= set(trends)
        assert "small" in trends or window.name == "24h"  # where 40 more are no news
        assert not [name for name in trends if name.startswith("own")]


def test_a_flooder_is_reported_and_the_story_stays():
    people = posts("fire", 60, **VARIED)
    scene = ranker(*USUAL, people, posts("fire", 560, userId="flooder"))
    assert entry(scene, "fire", "trending").score == pytest.approx(
        entry(ranker(*USUAL, people), "fire", "trending").score, abs=0.1
    )
    assert scene.held() == []
    assert reasons(scene.reported()) == {
        "fire": "Flooded: about 550 of its 620 posts are repeats by a few accounts."
    }


def test_a_flooder_outside_the_sample_is_reported_too():
    scene = ranker(
        posts("fire", 2_000), posts("fire", 1_500, userId=max(_IDS[:50], key=lambda one: hash_texts([one])))
    )
    assert (names(scene), list(reasons(scene.reported()))) == (["fire"], ["fire"])


def test_a_crowd_of_new_accounts_cannot_get_a_story_held_and_at_most_doubles_it():
    pile = posts("fire", 100, userId=tuple(f"new{number}" for number in range(100)), userCreatedAt=NOW - HOUR)
    scene = ranker(posts("fire", 10), posts("other", 30), pile)
    assert entry(scene, "fire", "trending").score == 20


def test_a_flood_by_three_accounts_is_held():
    scene = ranker(posts("buy", 450, authors=3), posts("quiet", 3))
    assert list(reasons(scene.held())) == ["buy"]
    assert [sort for sort in SORTS if "buy" in names(scene, sort)] == ["count", "authors"]


def test_a_flood_that_is_usual_is_not_reported():
    assert ranker(steady("weather", 120, days=3, authors=1)).held() == []


@pytest.mark.parametrize("tags_per_post", [500, 1])
def test_five_accounts_on_five_hundred_tags_make_no_trend(tags_per_post):
    tags = [f"t{number}" for number in range(500)]
    if tags_per_post == 1:
        ring = posts("ring", 2_500, authors=5).with_columns(
            hashtags=pl.Series([[tag] for tag in tags for _ in range(5)])
        )
    else:
        ring = with_tags(posts("ring", 5), tags)
    scene = ranker(ring, posts("storm", 5))
    assert names(scene) == ["storm"]
    assert "The same 5 accounts are pushing" in " ".join(reasons(scene.held() + scene.reported()).values())


def test_ten_tags_with_one_crowd_are_a_ring_only_where_there_are_other_people():
    ring = [posts(f"t{number}", 6, userId=tuple("abcdef")) for number in range(10)]
    alone = ranker(*ring)
    assert (len(names(alone)), len(alone.reported())) == (10, 1)
    beside = ranker(*ring, *(posts(f"story{number}", 9) for number in range(4)))
    assert (len(names(beside)), len(beside.held())) == (4, 10)


def test_marked_bots_are_not_authors_of_a_trend():
    bots = {"userWeight": 0, "userId": tuple(f"bot{number}" for number in range(200))}
    scene = ranker(*USUAL, posts("radio", 50, **bots), posts("radio", 4), posts("big", 200, **bots))
    assert (names(scene), scene.held()) == ([], [])
    assert "54 authors used it, who count as 4," in explain(scene, tag_hash("radio")).reason


def test_a_few_accounts_on_a_rare_client_are_held_from_their_first_posts():
    scene = ranker(*USUAL, posts("buy", 6, length=MINUTE, client="script"), window="5m")
    assert "one client" in reasons(scene.held())["buy"]


def test_a_flood_of_made_up_clients_does_not_make_the_usual_one_suspect():
    usual = steady("usual", 30, days=3, client="web")
    flood = steady("junk", 300, days=3, authors=4, client=tuple("wxyz"))
    assert names(ranker(usual, flood, posts("story", 40, client="web"))) == ["story"]

"""A model-based test: random acts on the speed layer and the merge, against the oracle after every step."""

import itertools
from collections import Counter

import numpy as np
import pytest

from tests.support.batch_views import publish_batch
from tests.support.oracle import exact_counts, exact_uses, fold
from tests.support.shards import Shards
from upswell.core.moderation.decisions import Decision
from upswell.core.moderation.rules import Rules
from upswell.core.windows import DAY, HOUR, MINUTE, SECOND, WINDOWS, floor
from upswell.storage.cassandra.store import Store

SCOPES = {
    "global": {},
    "region:a": {"region": "a"},
    "region:a/b": {"region": "a/b"},
    "lang:et": {"lang": "et"},
}
TAGS, USERS = 70, 30
ROOMY, TINY = {"summary_size": 10**5}, {"summary_size": 12, "sketch_width": 16}


class World:
    """With `forgetful`, the post log keeps only the last hour, and acts keep to what is promised then."""

    def __init__(self, shards, seed, forgetful):
        self.shards, self.random, self.forgetful = shards, np.random.default_rng(seed), forgetful
        self.now = 20_000 * DAY + int(self.random.integers(DAY))
        self.events, self.posts, self.decisions = [], [], []
        self.banned, self.blocked, self.aliases = set(), set(), {}
        self.ids = itertools.count()

    def step(self):
        pause = self.random.choice(
            [2 * SECOND, 20 * SECOND, 3 * MINUTE, 40 * MINUTE, 5 * HOUR], p=[0.4, 0.25, 0.15, 0.13, 0.07]
        )
        self.now += int(pause * self.random.random())
        events = [self.post() for _ in range(self.random.choice([0, 3, 60]))]
        events += [event for _ in range(self.random.choice([0, 2, 25])) for event in self.follow_up()]
        self.random.shuffle(events)
        acts = {self.ban: 0.2, self.alias: 0.15, self.block: 0.1, self.batch: 0.2, self.shards.restart: 0.08}
        for act, chance in acts.items():
            if self.random.random() < chance:
                act()
        self.events += events
        self.shards.micro_batch(self.now, events, snapshot=self.random.random() < 0.1)

    def tags(self):
        return [
            f"{'tT'[int(self.random.random() < 0.2)]}{n % TAGS}"
            for n in self.random.zipf(1.25, self.random.integers(4))
        ]

    def post(self):
        age = self.random.choice([SECOND, 10 * MINUTE, 3 * HOUR, 60 * HOUR], p=[0.6, 0.15, 0.2, 0.05])
        post = {
            "postId": f"p{next(self.ids)}",
            "hashtags": self.tags(),
            "timestamp": self.now - int(age * self.random.random()),
            "userId": f"u{self.random.integers(USERS)}",
            "region": str(self.random.choice(["a", "A/b", "c"])),
            "lang": str(self.random.choice(["en", "et"])),
        }
        self.posts.append((self.now, post))
        return post

    def follow_up(self):
        """A repeat, an edit or a delete. Within a micro-batch it may come before its post."""
        reach = HOUR if self.forgetful else 45 * HOUR
        if recent := [post for received, post in self.posts if received > self.now - reach]:
            post = recent[-1 - int(len(recent) * self.random.random() ** 2)]
            about = {"postId": post["postId"]}
            yield [post, about | {"kind": "delete"}, about | {"kind": "edit", "hashtags": self.tags()}][
                self.random.integers(3)
            ]

    def ban(self):
        user = f"u{self.random.integers(4)}"
        self.decide("unban" if user in self.banned else "ban", user)
        self.banned ^= {user}
        if self.forgetful:  # older posts wait for the next batch run
            self.batch(lag=0)

    def alias(self):
        tag, target = f"t{self.random.choice([2, 3, 4, 9])}", f"t{self.random.choice([1, 5])}"
        if self.aliases.pop(tag, None):
            self.decide("unalias", tag)
        else:
            self.aliases[tag] = target
            self.decide("alias", tag, target)

    def block(self):
        tag = f"t{self.random.choice([6, 7])}"
        self.decide("unblock" if tag in self.blocked else "block", tag)
        self.blocked ^= {tag}

    def decide(self, action, subject, target=""):
        self.decisions.append(Decision(at=len(self.decisions), action=action, subject=subject, target=target))
        self.shards.rules = Rules.from_decisions(self.decisions)

    def batch(self, lag=None):
        """A run that began a little while ago, and so lacks the last messages."""
        lag = int(self.random.integers(30)) if lag is None else lag
        recent = [post for received, post in self.posts[-lag - 1 :] if received < self.now - 50 * MINUTE]
        read = self.events[: len(self.events) - (0 if recent else min(lag, len(self.events)))]
        given = {"rules": self.shards.rules, "banned": self.banned, "aliases": self.aliases}
        listing = {"keep": 8} if self.shards.settings.summary_size < 100 else {}
        publish_batch(self.shards.store, read, floor(self.now, HOUR), self.now, SCOPES, **given, **listing)

    def check(self, exact):
        scope = str(self.random.choice(list(SCOPES)))
        where = SCOPES[scope] | {"banned": self.banned, "aliases": self.aliases}
        asked = [f"t{n}" for n in {1, 2, 6, *self.random.integers(TAGS + 5, size=4).tolist()}]
        shorter, uses = Counter(), list(exact_uses(self.events, **where))
        for name, window in WINDOWS.items():
            start, found = window.start(self.now), self.shards.merged(name, scope)
            true = exact_counts(self.events, start, **where)
            listed = {fold(entry.hashtag): entry for entry in found.ranker.rank("count", 100)}
            assert not found.stale and listed.keys().isdisjoint(self.blocked | self.aliases.keys())
            for tag, entry in listed.items():
                low, high = entry.count_bounds
                assert low <= (true[tag].count if tag in true else 0) <= high, (scope, name, tag)
                assert low <= entry.count <= high and 1 <= entry.authors <= entry.count
            unlisted = true.keys() - listed.keys() - self.blocked
            if exact:
                assert {tag: (*one.count_bounds, one.authors) for tag, one in listed.items()} == {
                    tag: (row.count, row.count, row.authors)
                    for tag, row in true.items()
                    if tag not in self.blocked
                }, (scope, name)
            for tag in {*asked, *sorted(unlisted)[:2]}:
                page, key = self.shards.page(tag, name, **SCOPES[scope]), self.aliases.get(tag, tag)
                count = true[key].count if key in true and key not in self.blocked else 0
                assert page.count_bounds[0] <= count <= page.count_bounds[1], (scope, name, tag)
                assert sum(page.series.counts) == page.count >= shorter[tag], (scope, name, tag)
                shorter[tag] = page.count
                if entry := listed.get(key):
                    assert (page.count, page.count_bounds, page.authors) == (
                        entry.count,
                        entry.count_bounds,
                        entry.authors,
                    )
                if exact:
                    times = [use.time for use in uses if use.key == key and use.time >= start] * bool(count)
                    curve = np.bincount(
                        [(time - start) // window.bucket for time in times], minlength=len(page.series.counts)
                    )
                    assert (page.count_bounds, page.series.counts) == ((count, count), curve.tolist()), (
                        scope,
                        name,
                        tag,
                    )


def play(shards, seed, steps, *, exact, forgetful=False):
    world = World(shards, seed, forgetful)
    for _ in range(steps):
        world.step()
        world.check(exact)


@pytest.mark.parametrize("seed", range(3))
def test_roomy_summaries_are_exact(tmp_path, seed):
    play(Shards(tmp_path, shards=1 + seed, **ROOMY), seed, 30, exact=True)


@pytest.mark.parametrize("seed", range(3, 5))
def test_tiny_summaries_keep_true_bounds(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("speed_layer.stages.candidates.CHANGED_TAGS", 4)
    play(Shards(tmp_path, **TINY), seed, 30, exact=False)


@pytest.mark.parametrize(("seed", "size"), [(5, ROOMY), (6, TINY)])
def test_short_views_and_a_log_of_one_hour_keep_true_bounds(tmp_path, monkeypatch, seed, size):
    for name, value in {"LEADERS": 5, "LONGEST_LIST": 3, "CHANGED_TAGS": 4}.items():
        monkeypatch.setattr(f"speed_layer.stages.candidates.{name}", value)
    monkeypatch.setattr("speed_layer.stages.views.ENTRIES_AT_ONCE", 30)
    monkeypatch.setattr("speed_layer.state.post_log.SPARE_BYTES", 0)
    monkeypatch.setattr("speed_layer.state.post_log.FINAL_BYTES", 0)
    play(Shards(tmp_path, **size), seed, 30, exact=False, forgetful=True)


def test_the_same_holds_on_cassandra(settings):
    with Store(settings) as store:
        play(Shards(settings.home, store, **ROOMY), 7, 12, exact=True)

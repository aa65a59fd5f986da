import asyncio
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from serving_layer.cache import BUILDERS, ENTRY_BYTES, URGENT_GRACE_SECONDS, AnswerCache, Question
from serving_layer.memo import Memo
from serving_layer.published import Published
from upswell.core.moderation import Rules


@pytest.fixture
def watcher():
    return SimpleNamespace(published=Published())


def renew(watcher, ago=0, rules=None):
    watcher.published.outdated_at = time.monotonic() - ago
    watcher.published = Published(rules=rules or watcher.published.rules)


def test_a_crowd_shares_one_build_that_outlives_the_first_asker(watcher):
    builds, gate = [], threading.Event()
    question = Question("key", lambda _: (builds.append(1), gate.wait(), len(builds))[-1], "/")

    async def ask():
        cache = AnswerCache(watcher)
        first, *others = (asyncio.create_task(cache.built(question)) for _ in range(100))
        await asyncio.sleep(0.01)
        first.cancel()
        gate.set()
        assert {ready.body for ready in await asyncio.gather(*others)} == {b"1"}
        assert cache.at_hand(question).body == b"1"
        renew(watcher)
        assert cache.at_hand(question) is None
        assert (await cache.built(question)).body == b"2"

    asyncio.run(ask())


@pytest.mark.parametrize(
    ("ago", "rules", "served"),
    [(0, None, True), (60, None, False), (URGENT_GRACE_SECONDS + 0.1, Rules(frozenset({1})), False)],
    ids=["just outdated", "after a quiet spell", "after a block"],
)
def test_what_busy_builders_serve_again(watcher, ago, rules, served):
    gate, question = threading.Event(), Question("key", lambda _: 1, "/")

    async def ask():
        cache = AnswerCache(watcher)
        await cache.built(question)
        slow = [
            asyncio.create_task(cache.built(Question(n, lambda _: gate.wait(), "/"))) for n in range(BUILDERS)
        ]
        await asyncio.sleep(0)
        renew(watcher, ago, rules)
        old = cache.at_hand(question)
        gate.set()
        await asyncio.gather(*slow, cache.built(question))
        return old

    assert (asyncio.run(ask()) is not None) == served


def test_the_cache_is_bounded_and_keeps_what_is_asked_for(watcher):
    questions = [Question(n, lambda _: "", "/") for n in range(50)]

    async def ask():
        cache = AnswerCache(watcher, most_bytes=10 * (ENTRY_BYTES + 2))
        for question in questions:
            await cache.built(question)
            cache.at_hand(questions[0])
        return [question.key for question in questions if cache.at_hand(question)]

    assert asyncio.run(ask()) == [0, *range(41, 50)]


def test_a_memo_makes_a_value_once_per_version_within_its_bound():
    memo = Memo(most_bytes=100_000)
    assert [memo.get("a", version, lambda v=value: v) for version, value in ((1, 1), (1, 2), (2, 3))] == [
        1,
        1,
        3,
    ]
    assert memo.last("a", KeyError()) == 3
    for key in range(10):
        memo.get(key, 1, lambda: np.zeros(20_000, np.uint8))
    with pytest.raises(KeyError):
        memo.last("a", KeyError())

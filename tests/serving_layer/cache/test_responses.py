import asyncio
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from serving_layer.cache.memo import Memo
from serving_layer.cache.poller import Published
from serving_layer.cache.responses import BUILDERS, ENTRY_BYTES, URGENT_GRACE_SECONDS, AnswerCache, CacheKey
from upswell.core.moderation.rules import Rules


@pytest.fixture
def poller():
    return SimpleNamespace(published=Published())


def renew(poller, ago=0, rules=None):
    poller.published.outdated_at = time.monotonic() - ago
    poller.published = Published(rules=rules or poller.published.rules)


def test_a_crowd_shares_one_build_that_outlives_the_first_asker(poller):
    builds, gate = [], threading.Event()
    cache_key = CacheKey("key", lambda _: (builds.append(1), gate.wait(), len(builds))[-1], "/")

    async def ask():
        cache = AnswerCache(poller)
        first, *others = (asyncio.create_task(cache.built(cache_key)) for _ in range(100))
        await asyncio.sleep(0.01)
        first.cancel()
        gate.set()
        assert {response.body for response in await asyncio.gather(*others)} == {b"1"}
        assert cache.at_hand(cache_key).body == b"1"
        renew(poller)
        assert cache.at_hand(cache_key) is None
        assert (await cache.built(cache_key)).body == b"2"

    asyncio.run(ask())


@pytest.mark.parametrize(
    ("ago", "rules", "served"),
    [(0, None, True), (60, None, False), (URGENT_GRACE_SECONDS + 0.1, Rules(frozenset({1})), False)],
    ids=["just outdated", "after a quiet spell", "after a block"],
)
def test_what_busy_builders_serve_again(poller, ago, rules, served):
    gate, cache_key = threading.Event(), CacheKey("key", lambda _: 1, "/")

    async def ask():
        cache = AnswerCache(poller)
        await cache.built(cache_key)
        slow = [
            asyncio.create_task(cache.built(CacheKey(n, lambda _: gate.wait(), "/"))) for n in range(BUILDERS)
        ]
        await asyncio.sleep(0)
        renew(poller, ago, rules)
        old = cache.at_hand(cache_key)
        gate.set()
        await asyncio.gather(*slow, cache.built(cache_key))
        return old

    assert (asyncio.run(ask()) is not None) == served


def test_the_cache_is_bounded_and_keeps_what_is_asked_for(poller):
    keys_by_url = [CacheKey(n, lambda _: "", "/") for n in range(50)]

    async def ask():
        cache = AnswerCache(poller, most_bytes=10 * (ENTRY_BYTES + 2))
        for cache_key in keys_by_url:
            await cache.built(cache_key)
            cache.at_hand(keys_by_url[0])
        return [cache_key.key for cache_key in keys_by_url if cache.at_hand(cache_key)]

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

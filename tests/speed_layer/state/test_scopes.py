from tests.support.posts import NOON, delete, post
from tests.support.shards import Shards
from upswell.core.windows import MINUTE, SECOND


def test_junk_regions_cannot_lock_out_a_real_one(shards):
    shards.micro_batch(NOON, [post("junk", NOON, region="/".join([f"j{n}"] * 8)) for n in range(1_250)])
    assert shards.heartbeat.scopes == 10_001
    for second, count in enumerate([1, 1, 298], 1):
        shards.micro_batch(NOON + second * SECOND, [post("real", NOON, region="real") for _ in range(count)])
    assert shards.page("real", "1h", region="real").count_bounds == (300, 300)
    assert shards.counts("5m", "region:real") == {"real": 300}


def test_a_refused_scope_counts_in_its_parents_and_is_stale(tmp_path):
    shards = Shards(tmp_path, max_scopes=3)
    shards.micro_batch(NOON, [post("a", NOON, region="IN/KA/Bengaluru") for _ in range(5)])
    shards.micro_batch(NOON, [post("a", NOON, region="IN/KA/Mysuru")])
    assert shards.counts("1h", "region:in/ka") == {"a": 6}
    assert shards.heartbeat.refused_scopes == ["region:in/ka/mysuru"]
    page = shards.page("a", "1h", region="in/ka/mysuru")
    assert (page.stale, page.count_bounds) == (True, (0, 1))


def test_bounds_hold_as_scopes_take_each_others_place(tmp_path):
    shards, sent = Shards(tmp_path, max_scopes=1), {"a": [], "b": [], "c": []}
    turns = [("a", 3), ("b", 2), ("c", 1), ("b", 9), ("a", -2), ("c", 30), ("a", 60), ("a", -1)]
    for step, (region, count) in enumerate(turns):
        now = NOON + step * MINUTE // 3
        new = [post("t", now, region=region) for _ in range(count)]
        shards.micro_batch(now, new + [delete(sent[region].pop(0)) for _ in range(-count)])
        sent[region] += new
        for name, posts in sent.items():
            low, high = shards.page("t", "5m", region=name).count_bounds
            assert low <= len(posts) <= high
    assert shards.counts("5m", "region:a")["t"] >= 59

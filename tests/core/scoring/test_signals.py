import numpy as np
import polars as pl
import pytest

from tests.support.scenes import NOW, parsed, posts
from upswell.core.scoring import signals
from upswell.core.scoring.known_authors import KnownAuthors
from upswell.core.scoring.shapes import shapes
from upswell.core.windows import DAY


def shape_of(frame, known=None, each=1):
    words = signals.traits(parsed(frame).posts, known).to_numpy()
    row = shapes(np.array([0, len(words)]), words, np.arange(len(words)), np.resize(each, len(words)))[0]
    return dict(zip(signals.SHAPE[: -signals.SIGNATURE], row.tolist(), strict=False))


def tagged(count):
    return posts("a", 1).with_columns(hashtags=pl.lit([f"t{number}" for number in range(count)]))


def test_absent_signals_count_against_nobody():
    assert not any(shape_of(posts("a", 9).drop("userId"), KnownAuthors.sized(0)).values())


def test_a_crowd_is_described():
    crowd = posts(
        "a", 4, userWeight=(1, 1, 1, 0), userCreatedAt=(NOW - DAY, 1), client=("x", "y", "x", "y"), region="r"
    )
    known = KnownAuthors.sized(1)
    known.add(parsed(crowd).posts["author"].to_numpy()[:1])
    assert shape_of(crowd, known, each=[1, 20, 1, 1]) == pytest.approx(
        {
            "discount": 1 - 1.5 / 4,
            "new_accounts": 0.5,
            "unseen": 1 / 1.5,
            "clients": 3,
            "same_client": 2,
            "region_pairs": 2,
            "same_region": 2,
            "client": pl.select(signals.label(pl.lit("x"))).item(),
            "voteless": 0.25,
            "flooding": 0.25,
            "weak": 0.25,
            "repeats": 9 / 4,
        }
    )


def test_many_samples_at_once_equal_each_alone():
    random = np.random.default_rng(0)
    offsets = np.append(0, random.choice([0, 1, 2, 50, signals.SAMPLE], 300).cumsum())
    columns = random.integers(2**32, size=(3, offsets[-1]), dtype=np.uint32)
    alone = [shapes(np.array([0, part.shape[1]]), *part)[0] for part in np.split(columns, offsets[1:-1], 1)]
    assert np.array_equal(shapes(offsets, *columns), alone)


@pytest.mark.parametrize(("tags", "share"), [(8, 1), (9, 1 / 2), (17, 1 / 5), (500, 1 / 50)])
def test_a_post_with_many_tags_shares_its_vote(tags, share):
    assert 1 - shape_of(tagged(tags))["voteless"] == pytest.approx(share, rel=1e-4)


def test_only_a_weight_of_zero_is_no_voter():
    assert [shape_of(posts("a", 1, userWeight=weight))["voteless"] for weight in (0.0, 0.001)] == [1, 0]


def test_an_edit_changes_only_the_share_of_the_vote():
    frames = [
        tagged(count).with_columns(client=pl.lit(client))
        for count, client in ((1, "x"), (20, "y"), (20, "x"))
    ]
    post, edit, both = signals.traits(parsed(*frames).posts, None).to_numpy()[:, None]
    assert (signals.edited(post, edit), signals.edited(both, post)) == (both, post)


def test_known_authors_are_never_forgotten_and_strangers_seldom_known():
    authors, strangers = np.random.default_rng(0).integers(2**64, size=(2, 50_000), dtype=np.uint64)
    known, other = KnownAuthors.sized(len(authors)), KnownAuthors.sized(len(authors))
    known.add(authors[::2])
    other.add(authors[1::2])
    known.bits |= other.bits
    assert known.contains(authors).all()
    assert known.contains(strangers).mean() == pytest.approx(1 / 200, rel=0.4)


def test_an_authors_short_hash_keeps_the_order_of_the_long_one():
    authors = pl.DataFrame({"author": [0, 2**32, 2**64 - 1]}, {"author": pl.UInt64})
    assert authors.select(signals.author_hash(pl.col("author"))).to_series().to_list() == [0, 1, 2**32 - 1]

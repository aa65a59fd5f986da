import numpy as np
import polars as pl
import pytest

from tests.support.scenes import NOW, parsed, posts
from upswell.core.scoring import signals
from upswell.core.scoring.known_authors import KnownAuthors
from upswell.core.scoring.shapes import shapes
from upswell.core.windows import DAY


def shape_of(frame, known=None):
    words = signals.traits(parsed(frame).posts, known).to_numpy()
    return dict(zip(signals.SHAPE, shapes(np.array([0, len(words)]), words)[0].tolist(), strict=True))


def test_absent_signals_count_against_nobody():
    assert not any(shape_of(posts("a", 9).drop("userId"), KnownAuthors.sized(0)).values())


def test_a_crowd_is_described():
    crowd = posts(
        "a",
        4,
        userWeight=(1, 1, 1, 0),
        userCreatedAt=(NOW - DAY, 1),
        client=("x", "x", "y", None),
        region="r",
    )
    known = KnownAuthors.sized(1)
    known.add(parsed(crowd).posts["author"].to_numpy()[:1])
    assert list(shape_of(crowd, known).values()) == [0.5, 0.5, 0.75, 2, 1, 3, 3]


def test_many_samples_at_once_equal_each_alone():
    random = np.random.default_rng(0)
    sizes = random.choice([0, 1, 2, 50, signals.SAMPLE], 1_500)
    offsets = np.append(0, sizes.cumsum())
    words = random.integers(2**32, size=offsets[-1], dtype=np.uint32) & 0xFC003001
    alone = [shapes(np.array([0, len(part)]), part)[0] for part in np.split(words, offsets[1:-1])]
    assert np.array_equal(shapes(offsets, words), alone)


def test_a_full_sample_of_the_worst_authors_overflows_nothing():
    worst = posts("a", signals.SAMPLE, userWeight=0, userCreatedAt=NOW - DAY, client="x", region="r")
    assert list(shape_of(worst, KnownAuthors.sized(0)).values()) == [1, 1, 1, 127, 127, 127, 127]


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

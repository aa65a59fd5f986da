"""Seeded properties of summaries, against true counts."""

from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest

from upswell.core.events.strings import as_arrow, layout
from upswell.core.scoring.signals import SAMPLE
from upswell.core.sketches import count_min
from upswell.core.sketches.authors import EXACT
from upswell.core.sketches.grouping import group
from upswell.core.sketches.kernel import read_only
from upswell.core.sketches.misra_gries import Size, merge
from upswell.core.sketches.records import Detail
from upswell.core.sketches.sorted_runs import find_in_run
from upswell.core.sketches.summary import Summary
from upswell.core.sketches.top_k import mark_best
from upswell.core.sketches.uses import Places, Uses, by_bucket
from upswell.core.windows import HALF_LIFE

ROOMY = Size(10**6, 64)
SCOPES = np.array([11, 22, 33], np.uint64)
# Place 0 counts in the first scope, and the others in it and in one of their own.
PLACES = Places(SCOPES, np.array([0, 1, 3, 5]), np.array([0, 0, 1, 0, 2]))


def spread(numbers):
    return pl.Series(numbers, dtype=pl.Int64).hash(1).to_numpy()


def uses_of(tags, authors=None, places=None, spellings=None, traits=None, now=0, times=None, count=1):
    zeros = np.zeros(len(tags), np.int64)
    offsets, text = layout(as_arrow(pl.Series(spellings or ["t"] * len(tags))))
    columns = (
        *(spread(tags), (zeros + count).astype(np.int8), zeros + now if times is None else times),
        (zeros if places is None else places).astype(np.int32),
        (spread(zeros if authors is None else authors) >> 32).astype(np.uint32),
        *((zeros if traits is None else traits).astype(np.uint32), offsets.astype(np.int32), text),
    )
    return next(by_bucket(Uses(*map(read_only, columns)), PLACES, zeros.astype(np.int16), now))[1]


def merge_in_any_order(parts, size, random):
    parts = [merge([part], size) for part in parts]
    while len(parts) > 1:
        random.shuffle(parts)
        count = random.integers(2, 5)
        merged = merge(parts[:count], size)
        parts = [*parts[count:], Summary.read(np.concatenate(merged.buffers()))]
    return parts[0]


@pytest.mark.parametrize("seed", range(25))
def test_every_true_count_is_within_its_bounds(seed):
    random = np.random.default_rng(seed)
    size = Size(int(random.choice([3, 40, 200, 10**6])), int(random.choice([1, 16, 4096])))
    truth, parts = defaultdict(Counter), []
    for _ in range(random.integers(1, 12)):
        count = random.integers(1, 1500)
        tags = random.zipf(random.uniform(1.05, 2), count) % 10**6 + random.integers(0, 3) * 5
        places = random.integers(0, 3, count)
        for tag, place in zip(spread(tags).tolist(), places.tolist(), strict=True):
            for scope in {0, place}:
                truth[int(SCOPES[scope])][tag] += 1
        parts.append(uses_of(tags, places=places))
        if retracted := random.choice([0, 0, count // 20, count]):
            parts.append(uses_of(tags[:retracted], places=places[:retracted], count=-1))
            for tag, place in zip(spread(tags[:retracted]).tolist(), places.tolist(), strict=False):
                for scope in {0, place}:
                    truth[int(SCOPES[scope])][tag] -= 1
    summary = merge([merge_in_any_order(parts, size, random)], size, whole=True)

    assert len(summary.entries) <= size.entries + len(SCOPES) * min(size.least, size.entries)
    for scope, total, ceiling, start, stop in summary.scopes.tolist():
        true, entries = truth[scope], summary.entries[start:stop]
        listed = {tag: (low, high) for tag, low, high in entries[["tag", "low", "high"]].tolist()}
        assert len(listed) == len(entries)
        assert total == true.total()
        assert all(low <= true[tag] <= high for tag, (low, high) in listed.items())
        for tag in true.keys() - listed.keys():
            most = ceiling and count_min.bound(summary.dropped, np.uint64(scope), np.uint64(tag), ceiling)
            assert true[tag] <= most
        if sum(map(len, truth.values())) <= size.entries:
            assert (ceiling, listed) == (0, {tag: (count, count) for tag, count in true.items() if count})


def test_the_sketch_is_tighter_than_the_ceiling_for_a_tag_that_rises():
    steady = np.repeat(np.arange(60), 50)
    size = Size(40, 4096)
    summary = merge([merge([uses_of(steady)], size), merge([uses_of(np.full(500, 999))], size)], size)
    risen = summary.entries[summary.entries["tag"] == spread([999])[0]][0]
    assert summary.scopes["ceiling"][0] >= 50
    assert (risen["low"], risen["high"]) == (500, 500)


def test_a_steady_newcomer_displaces_old_leaders():
    size = Size(40, 256)
    summary = merge([uses_of(np.repeat(np.arange(40), 1000))], size)
    for _ in range(40):
        summary = merge([summary, uses_of(np.full(100, 999))], size)
    risen = summary.entries[summary.entries["tag"] == spread([999])[0]][0]
    assert 2000 <= risen["low"] <= 4000 <= risen["high"]


@pytest.mark.parametrize("seed", range(12))
def test_authors_are_exact_while_few_and_the_same_in_any_order(seed):
    random = np.random.default_rng(seed)
    crowd = int(random.choice([1, 20, SAMPLE + 1, 700, EXACT, 3 * EXACT]))
    batches = [random.integers(0, crowd, random.choice([1, 30, 400, 9000])) for _ in range(6)]
    traits = [random.integers(0, 2**32 - 1, len(batch)) for batch in batches]
    parts = [uses_of(batch * 0, batch, traits=own) for batch, own in zip(batches, traits, strict=True)]
    summary = merge_in_any_order(parts, ROOMY, random)

    assert np.array_equal(summary.records, merge(parts, ROOMY).records)
    least = {}
    for author, trait in zip(spread(np.concatenate(batches)) >> 32, np.concatenate(traits), strict=True):
        least[int(author)] = min(least.get(int(author), trait), trait)
    assert int(summary.entries["authors"][0]) == pytest.approx(len(least), rel=0.05 * (len(least) > EXACT))
    _, sampled, hashes, _ = group([summary]).records([0], Detail.SAMPLE).sample()
    assert list(zip(hashes, sampled, strict=True)) == sorted(least.items())[:SAMPLE]


def test_many_authors_are_within_three_percent_for_95_of_100_tags():
    sizes = np.geomspace(EXACT + 1, 60_000, 100).astype(int)
    tags = np.repeat(np.arange(100), sizes)
    halves = [merge([uses_of(tags[half::2], np.arange(len(tags))[half::2])], ROOMY) for half in (0, 1)]
    found = dict(merge([*halves, halves[0]], ROOMY).entries[["tag", "authors"]].tolist())
    errors = np.array([found[tag] for tag in spread(range(100)).tolist()]) / sizes - 1
    assert (abs(errors) < 0.03).sum() >= 95


@pytest.mark.parametrize(
    ("crowd", "left", "error"), [(900, 0, 0), (900, 40, 0), (20_000, 19_000, 0.06), (20_000, 90, 0.02)]
)
def test_retracted_authors_leave(crowd, left, error):
    everyone, tag = np.arange(crowd), np.zeros(crowd, int)
    parts = [uses_of(tag, everyone), uses_of(tag[left:], everyone[left:], count=-1)]
    summary = merge([merge_in_any_order(parts, ROOMY, np.random.default_rng(0))], ROOMY, whole=True)
    assert summary.entries["low"].sum() == left
    assert summary.entries["authors"].sum() == pytest.approx(left, rel=error)


def test_keys_that_collide_in_one_row_of_count_min_seldom_do_in_the_others():
    width, keys = 64, spread(range(1_500)).tolist()
    cells = []
    for key in keys:
        sketch = np.zeros(count_min.DEPTH * width, np.uint32)
        count_min.raise_to(sketch, np.uint64(0), np.uint64(key), 1)
        cells.append(np.flatnonzero(sketch))
    same = (np.array(cells)[:, None] == np.array(cells))[np.triu_indices(len(keys), 1)]
    colliding = same[same[:, 0]]
    assert colliding[:, 1].mean() == pytest.approx(1 / width, rel=0.25)
    assert colliding.all(axis=1).mean() < 4 / width**2


def test_the_most_used_spelling_wins_and_ties_go_by_bytes():
    def name(*batches):
        parts = [merge([uses_of([1] * len(batch), spellings=batch)], ROOMY) for batch in batches]
        return group(parts).records(range(len(parts)), Detail.NAME).names()[0]

    assert name(["AB", "AB", "ab"], ["Ab", "Ab", "ab"], ["aB", "aB", "ab"]) == "ab"
    assert name(["fußball"], ["FUSSBALL"], ["Fußball"]) == "FUSSBALL"
    assert name([f"junk{number}" for number in range(100)] + ["real"] * 3) == "real"


def test_decay_halves_across_landmarks():
    old = merge([uses_of([1, 1], now=HALF_LIFE, times=np.array([0, HALF_LIFE]))], ROOMY)
    merged = merge([old, uses_of([1], now=2 * HALF_LIFE)], ROOMY)
    assert merged.entries["decayed"][0] == pytest.approx(0.25 + 0.5 + 1)


@pytest.mark.parametrize("seed", range(10))
def test_selection_equals_a_stable_sort(seed):
    random = np.random.default_rng(seed)
    offsets = np.cumsum([0, *random.integers(0, 60, 8)])
    scores, limits = random.integers(0, 9, offsets[-1]).astype(float), random.integers(1, 40, 8)
    marks = np.zeros(len(scores), bool)
    mark_best(offsets, scores, limits, marks)
    for start, stop, limit in zip(offsets, offsets[1:], limits, strict=False):
        best = np.argsort(-scores[start:stop], kind="stable")[:limit]
        assert np.flatnonzero(marks[start:stop]).tolist() == sorted(best)


@pytest.mark.parametrize("seed", range(10))
def test_a_run_gives_every_place_of_the_ids(seed):
    random = np.random.default_rng(seed)
    ids, run = (np.sort(spread(random.integers(0, 3000, random.choice([0, 5, 2000])))) for _ in range(2))
    assert find_in_run(ids, run).tolist() == np.flatnonzero(np.isin(run, ids)).tolist()

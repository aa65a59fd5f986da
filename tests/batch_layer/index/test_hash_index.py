import numpy as np
import polars as pl
import pytest

from batch_layer import maintenance
from batch_layer.index import hash_index
from batch_layer.index.hash_index import EVERY_KEY, KEYS, ranges_of
from batch_layer.index.history import POST_INDEX, ordinals, shard_keys
from batch_layer.runtime.job_state import JobState
from tests.batch_layer.harness import HereEngine
from upswell.settings import Settings
from upswell.storage.delta.catalog import DeltaCatalog


@pytest.fixture
def catalog(tmp_path):
    return DeltaCatalog(Settings(home=tmp_path / "100% [odd]"))


@pytest.fixture
def fetched(monkeypatch):
    """The size of each range that is read."""
    sizes, read = [], hash_index.read_ranges
    monkeypatch.setattr(
        hash_index, "read_ranges", lambda *args: sizes.extend(np.subtract(args[4], args[3])) or read(*args)
    )
    return sizes


def records(keys):
    return pl.DataFrame(
        {"key": keys, "time": np.arange(len(keys)), "author": keys, "kind": np.zeros(len(keys), "u1")}
    )


def keys_of(seed, size):
    return np.random.default_rng(seed).integers(0, KEYS, size, np.uint64)


@pytest.mark.parametrize(("size", "even"), [(1, True), (5, True), (20_000, True), (20_000, False)])
def test_keys_are_found_exactly(catalog, size, even):
    keys = keys_of(size, size) >> (0 if even else keys_of(1, size) % 60)
    rows = records(np.concatenate([keys, keys[:9], np.array([0, KEYS - 1][: size - 1], np.uint64)]))
    files = POST_INDEX.write(catalog, rows, EVERY_KEY)
    for wanted in (rows["key"].to_numpy(), np.concatenate([keys[:300], keys[300:600] + 1]), keys[:0]):
        expected = rows.filter(pl.col("key").is_in(pl.Series(wanted).implode()))
        assert POST_INDEX.look_up(catalog, files, wanted).sort("time").equals(expected)


def test_a_look_up_reads_a_few_bytes_and_none_for_ids_above_the_files(catalog, fetched):
    keys = keys_of(0, 50_000)
    files = POST_INDEX.write(
        catalog, records(keys), EVERY_KEY, ranges_of(np.append(np.arange(50_000), 10**18))
    )
    assert POST_INDEX.look_up(catalog, files, keys_of(1, 1_000), np.arange(50_000, 51_000)).is_empty()
    assert not fetched
    assert POST_INDEX.look_up(catalog, files, keys[:50], np.arange(50)).height == 50
    assert sum(fetched) < 50 * 250


def test_an_ordinal_is_the_number_that_an_id_ends_in():
    ids = pl.Series(["post_881", "1" * 19, "9" * 30, "é7", "uuid-ab", "", None])
    assert ordinals(ids).to_list() == [881, int("1" * 19), 0, 7, 0, 0, 0]


def test_few_layers_span_a_key_however_many_runs_there_were(catalog, monkeypatch):
    monkeypatch.setattr(hash_index, "FILE_ROWS", 3_000)
    monkeypatch.setattr(hash_index, "SMALLEST_LAYER", 1)
    job_state = JobState(indexes={POST_INDEX.name: []})
    for run in range(24):
        rows = records(keys_of(run, 1_500))
        for low, high in (shard_keys(shard, 3) for shard in range(3)):
            own = rows.filter(pl.col("key").is_between(low, high))
            job_state.indexes[POST_INDEX.name] += POST_INDEX.write(catalog, own, (low, high))
        maintenance.compact_indexes(HereEngine(), catalog, job_state)
    files, keys = (
        job_state.indexes[POST_INDEX.name],
        np.concatenate([keys_of(run, 1_500) for run in range(24)]),
    )
    assert POST_INDEX.look_up(catalog, files, keys)["key"].sort().to_list() == sorted(keys.tolist())
    assert sum(file.low <= KEYS // 2 <= file.high for file in files) <= 5

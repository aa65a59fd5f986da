"""The lookup of repeats, and the merging that keeps it cheap."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from batch_layer import maintenance
from batch_layer.ingest import post_ids
from batch_layer.runtime.job_state import commit, recover
from batch_layer.tables import POST_IDS
from tests.batch_layer.harness import HereEngine
from upswell.settings import Settings
from upswell.storage.delta.catalog import HIGHEST, LOWEST, ROW_GROUP, DeltaCatalog


def rows_of(ids):
    ids = np.sort(ids)
    return pl.DataFrame({"post": ids, "time": pl.Series(ids % 1000).replace(7, None)})


@pytest.mark.parametrize(
    "compressed", [False, True], ids=["searched in place", "as the first release wrote it"]
)
@pytest.mark.parametrize("even", [True, False])
def test_ids_are_found_exactly(compressed, even, tmp_path, monkeypatch):
    catalog, random = DeltaCatalog(Settings(home=tmp_path / "100% odd")), np.random.default_rng(0)
    catalog.open(POST_IDS)
    ids = random.integers(LOWEST, HIGHEST, 2 * ROW_GROUP + 50)
    if not even:
        ids >>= random.integers(0, 50, len(ids))
    # An id comes twice if it has a delete.
    rows = rows_of(np.concatenate([ids, [ids[0], LOWEST, HIGHEST]]))
    files = catalog.write(replace(POST_IDS, compressed=compressed), rows)
    edges = rows["post"].gather([0, 1, ROW_GROUP - 1, ROW_GROUP, -2, -1]).to_numpy()
    wanted = np.concatenate([edges, ids[:500], ids[500:1000] + 1, ids[1000:1500] - 1, ids[:5]])

    expected = rows.filter(pl.col("post").is_in(wanted.tolist()))
    assert expected.height > 500
    assert post_ids.look_up(catalog, files, wanted).equals(expected)
    assert post_ids.look_up(catalog, files, ids).height == rows.height - 2

    reads, read = [], DeltaCatalog.read
    monkeypatch.setattr(
        DeltaCatalog, "read", lambda *args, **more: reads.extend(args[2]) or read(*args, **more)
    )
    assert post_ids.look_up(catalog, files, np.setdiff1d(wanted[wanted < edges[3]], rows["post"])).is_empty()
    assert bool(reads) == compressed


def test_few_files_span_an_id_however_many_runs_there_were(tmp_path, monkeypatch):
    monkeypatch.setattr(maintenance, "FILE_ROWS", 1_000)
    monkeypatch.setattr(maintenance, "DERIVED", [POST_IDS])
    catalog, random = DeltaCatalog(Settings(home=tmp_path)), np.random.default_rng(1)
    job_state, runs, written = recover(catalog), [], 0
    for _ in range(24):
        runs.append(rows_of(random.integers(LOWEST, HIGHEST, 1_500)))
        catalog.commit(
            POST_IDS, [file for half in runs[-1].iter_slices(750) for file in catalog.write(POST_IDS, half)]
        )
        if maintenance.compact(HereEngine(), catalog, job_state, maintenance.MANY_FILES):
            written += sum(file.rows for file in job_state.pending[POST_IDS.name].added)
            commit(catalog, job_state)

    files, everything = catalog.files(POST_IDS), pl.concat(runs).sort("post")
    assert catalog.read(POST_IDS, files).sort("post").equals(everything)
    assert post_ids.look_up(catalog, files, runs[3]["post"].to_numpy()).sort("post").equals(runs[3])
    assert sum(file.low <= 0 <= file.high for file in files) <= 4
    assert written <= 2 * everything.height

import numpy as np

from upswell.core.scoring.known_authors import KnownAuthors
from upswell.storage.cassandra.baselines import drop_known_authors, load_known_authors, save_known_authors
from upswell.storage.cassandra.store import Store


def test_a_filter_too_large_for_one_value_is_kept_in_pieces(settings):
    known = KnownAuthors.sized(600_000)
    known.add(np.random.default_rng(0).integers(2**64, size=1_000, dtype=np.uint64))
    with Store(settings) as store:
        save_known_authors(store, 7, known)
        assert np.array_equal(load_known_authors(store, 7).bits, known.bits)
        drop_known_authors(store, 7)
        assert load_known_authors(store, 7) is None

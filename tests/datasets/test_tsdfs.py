import numpy as np
import pytest

from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.tsdfs import read_tsdfs, write_tsdfs
from shapewright.runtime.progress import ignore_progress


def test_write_tsdfs_resumes_after_the_last_complete_shard(tetrahedron_store, tmp_path):
    store, path = tetrahedron_store, tmp_path / "samples"
    tsdfs, start_rows = list(read_tsdfs(store, 16, store.table)), []

    def generate_tsdfs(start):
        start_rows.append(start)
        yield from tsdfs[start : 50 if len(start_rows) == 1 else None]
        if len(start_rows) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_tsdfs(path, store.settings, generate_tsdfs, store.table, "", ignore_progress)
    write_tsdfs(path, store.settings, generate_tsdfs, store.table, "", ignore_progress)
    written = ShapeStore.open(path)
    assert start_rows == [0, 32]
    assert written.table.equals(store.table)
    assert np.array_equal(written.get_array(16)[:], store.get_array(16)[:])

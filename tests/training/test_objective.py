import numpy as np
import pytest
import torch
import zarr

from shapewright.runtime.devices import select_device
from shapewright.training.objective import RowLoader, sample_grid_batch
from tests.training.cases import REGRESSION_SETTINGS


def test_row_loader_streams_only_if_the_rows_do_not_fit_in_memory(noise_store, monkeypatch):
    array, rows, device = noise_store.get_array(64), [5, 1, 3, 0, 2], select_device()
    loaded = RowLoader(array, rows, device)
    monkeypatch.setenv("SHAPEWRIGHT_MEMORY_GB", "0.001")
    streamed = RowLoader(array, rows, device)
    assert (loaded.loaded_rows.device.type, streamed.loaded_rows) == (device.type, None)
    for loader in (loaded, streamed):
        np.testing.assert_array_equal(loader[[4, 0, 4, 2]].cpu(), array[:][[2, 5, 2, 3]])
        cells = loader.read_cells(torch.tensor([1, 0]), torch.tensor([[0, 1], [64, 64**2]]))
        assert cells.tolist() == [[array[1, 0, 0, 0], array[1, 0, 0, 1]], [array[5, 0, 1, 0], array[5, 1, 0, 0]]]


@pytest.mark.parametrize(("mirror", "expected_x"), [(True, {0, 3}), (False, {0})])
def test_sample_grid_batch_mirrors_only_the_x_axis(mirror, expected_x):
    torch.manual_seed(0)
    grids = np.zeros((1, 4, 4, 4), np.int8)
    grids[0, 0, 1, 1] = 1
    settings = REGRESSION_SETTINGS.model_copy(update={"mirror": mirror})
    _, batch = sample_grid_batch(RowLoader(zarr.array(grids), [0], select_device()), settings)
    assert {tuple(index[1:]) for index in batch.nonzero().tolist()} == {(x, 1, 1) for x in expected_x}

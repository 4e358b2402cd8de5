import numpy as np
import pytest
import torch
import zarr

from shapewright.errors import ShapewrightError
from shapewright.networks.superres import upsample_nearest
from shapewright.training.objective import RowLoader
from shapewright.training.objectives.superres import SuperresObjective, degrade_field, sample_degradation_levels
from tests.training.cases import CPU, SMOKE_PARAMS


def test_sample_patches_aligns_coarse_and_fine_through_crops_and_flips(noise_store):
    objective = SuperresObjective(noise_store, SMOKE_PARAMS.superres, 64, CPU)
    torch.manual_seed(0)
    for _ in range(10):
        coarse, fine = objective.sample_patches(*objective.train_data)
        assert fine.shape[2:] == (32, 32, 32)
        assert torch.equal(upsample_nearest(coarse), fine)


def test_sample_patches_flips_along_every_axis(noise_store):
    objective = SuperresObjective(noise_store, SMOKE_PARAMS.superres, 64, CPU)
    ramp = (np.indices((32, 32, 32)).sum(0) - 46).astype(np.int8)[None]
    grids = RowLoader(zarr.array(ramp), [0], CPU), objective.train_data[1]
    torch.manual_seed(0)
    patches = torch.cat([objective.sample_patches(*grids)[0] for _ in range(50)])[:, 0]
    assert len({tuple(bool(patch.diff(dim=axis).mean() > 0) for axis in range(3)) for patch in patches}) == 8


def test_superres_objective_names_the_param_to_change_if_no_val_shape_is_stored(noise_store):
    with pytest.raises(ShapewrightError, match=r"No val shape is stored at 128³\. Increase voxelize\.shapes_at_128"):
        SuperresObjective(noise_store, SMOKE_PARAMS.superres, 128, CPU)


def test_degrade_field_is_the_identity_at_level_zero_and_grows_with_the_level():
    torch.manual_seed(0)
    tsdfs = (torch.arange(16.0) / 2 - 3).clamp(0, 2).expand(64, 1, 16, 16, 16)
    errors = [float((degrade_field(tsdfs, torch.full((64,), level)) - tsdfs).abs().mean()) for level in (0.0, 0.3, 1.0)]
    assert 0 == errors[0] < 2 * errors[1] < errors[2]


def test_sample_degradation_levels_is_zero_for_half_the_grids():
    torch.manual_seed(0)
    levels = sample_degradation_levels(2000, 0.5, CPU)
    assert (float((levels == 0).float().mean()), float(levels.max())) == pytest.approx((0.5, 0.5), abs=0.04)

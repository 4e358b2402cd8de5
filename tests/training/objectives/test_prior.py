import numpy as np
import pandas as pd
import pytest
import torch

from shapewright.config.model import PriorMetadata
from shapewright.datasets.feature_stores import Embeddings
from shapewright.datasets.shapes import ShapeStore
from shapewright.generation.prior import DescriptorGenerator
from shapewright.geometry.settings import GridSettings
from shapewright.pipeline.trained_models import ALL_CATEGORIES
from shapewright.training.objectives.mixer import MixerObjective
from shapewright.training.objectives.prior import PriorObjective
from shapewright.training.trainer import train_network
from tests.training.cases import CPU, SMOKE_PARAMS

CAPTIONS = ["", "low", "high", "on the left"]
TOKENS = np.eye(4, dtype=np.float16)  # one token per caption


@pytest.fixture(scope="module")
def objective(tmp_path_factory):
    """A low slab, a high slab and a block on the left, each with its own category and caption, in both splits."""
    path = tmp_path_factory.mktemp("prior") / "grids.zarr"
    grids = np.full((3, 32, 32, 32), 127, np.int8)
    grids[0, :, :8] = grids[1, :, 24:] = grids[2, :8] = -127
    table = pd.DataFrame({"id": list("abcdef"), "category": CAPTIONS[1:] * 2, "split": ["train"] * 3 + ["val"] * 3})
    store = ShapeStore.create(path, GridSettings(truncation=2), {32: 6})
    store.get_array(32)[:] = np.concatenate([grids, grids])
    store.write_table(table)
    store = ShapeStore.open(path)
    captions = table[["id"]].assign(caption=table["category"], text=[1, 2, 3] * 2)[::-1]
    torch.manual_seed(0)
    decoder = MixerObjective(store, SMOKE_PARAMS.voxel, ALL_CATEGORIES, CPU).build_network()
    embeddings = Embeddings(captions, TOKENS, np.arange(5))
    return PriorObjective(store, decoder, embeddings, SMOKE_PARAMS.prior, ALL_CATEGORIES, CPU)


def test_a_caption_that_says_left_is_never_paired_with_the_mirrored_shape(objective):
    torch.manual_seed(0)
    features, _, category_indices, clean, *_ = objective.sample_batch()
    descriptors = clean[features[:, 3] == 1].flatten(1)
    assert len(descriptors) > 5
    assert (descriptors == objective.train_data.descriptors[2, 0]).all()
    assert not category_indices[features[:, 0] == 0].any()


def test_trained_prior_samples_the_shape_of_a_caption_or_category(objective, tmp_path):
    prior, _ = train_network(objective, SMOKE_PARAMS.prior.training, tmp_path / "checkpoint", "")
    metadata = PriorMetadata(diffusion=SMOKE_PARAMS.prior.diffusion, sampler=SMOKE_PARAMS.prior_sampler)
    generator, seeds = DescriptorGenerator(metadata, prior, CPU), [(index,) for index in range(30)]

    def find_nearest_shapes(descriptors):
        return torch.cdist(descriptors, objective.train_data.descriptors[:, 0]).argmin(1)

    expected = torch.arange(30) % 3
    from_captions = generator.sample_from_features(torch.tensor(TOKENS).float()[expected + 1], seeds, metadata.sampler)
    from_categories = generator.sample_from_categories(CAPTIONS[1:] * 10, seeds)
    for descriptors in (from_captions, from_categories):
        assert (find_nearest_shapes(descriptors) == expected).sum() >= 27
    assert set(find_nearest_shapes(generator.sample_from_categories([None] * 30, seeds)).tolist()) == {0, 1, 2}

import numpy as np
import pytest
import torch

from shapewright.config.networks import DESCRIPTOR_SIZE
from shapewright.config.training import VoxelModelSettings
from shapewright.training.objectives.voxel import MIN_MEAN_CLUSTER_SIZE, Clusters, VoxelObjective, compute_descriptors
from tests.networks.factories import GRID_NETWORK
from tests.training.cases import CPU, SMOKE_PARAMS


@pytest.mark.parametrize(
    ("categories", "by_category", "expected_sizes", "expected_labels"),
    [
        ((), True, {"b": 2, "a": 1, "c": 1}, [1, 0, 0, 2]),
        ((), False, {"": 4}, [0] * 4),
        (("a",), False, {"a": 1}, [0]),
    ],
)
def test_build_network_records_the_training_categories(
    noise_store, categories, by_category, expected_sizes, expected_labels
):
    model_settings = VoxelModelSettings(categories=categories, by_category=by_category)
    settings = SMOKE_PARAMS.voxel.model_copy(update={"network": GRID_NETWORK})
    objective = VoxelObjective(noise_store, settings, model_settings, CPU)
    assert objective.build_network().spec.categories == expected_sizes
    assert objective.train_labels.tolist() == expected_labels


def test_compute_descriptors_is_invariant_to_mirroring_only_in_x():
    tsdfs = 2 * torch.rand(2, 1, 32, 32, 32, generator=torch.Generator().manual_seed(0))
    descriptors = compute_descriptors(tsdfs)
    assert descriptors.shape == (2, DESCRIPTOR_SIZE)
    np.testing.assert_array_equal(descriptors, compute_descriptors(tsdfs.flip(2)))
    assert not np.allclose(descriptors, compute_descriptors(tsdfs.flip(3)))


def test_clusters_contain_similar_shapes_of_one_category():
    modes, categories = np.arange(200) % 2, (np.arange(200) >= 150).astype(int)
    descriptors = np.random.default_rng(0).normal(size=(200, 8)) + 50 * modes[:, None]
    clusters = Clusters.from_descriptors(descriptors, categories, 12)
    labels = clusters.assign_labels(descriptors, categories)
    assert [(len(sizes), sum(sizes)) for sizes in clusters.count_members(labels)] == [(9, 150), (3, 50)]
    assert (clusters.category_indices[labels] == categories).all()
    assert all(len(set(modes[labels == label])) == 1 for label in range(12))


def test_clusters_are_few_and_nonempty_for_few_or_identical_shapes():
    descriptors = np.concatenate([np.random.default_rng(0).normal(size=(21, 8)), np.ones((40, 8))])
    categories = np.repeat([0, 1, 2], [20, 1, 40])
    clusters = Clusters.from_descriptors(descriptors, categories, 4096)
    sizes = clusters.count_members(clusters.assign_labels(descriptors, categories))
    assert (len(sizes[0]), sizes[1:]) == (20 // MIN_MEAN_CLUSTER_SIZE, ((1,), (40,)))
    assert min(sizes[0]) > 0

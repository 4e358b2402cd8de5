from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import trimesh
from scipy import ndimage

from shapewright.datasets.furniture.catalogue import CATEGORIES, generate_furniture, write_catalogue
from shapewright.errors import ShapewrightError
from shapewright.geometry.voxelize import mesh_to_tsdf
from shapewright.metrics.attributes import UNKNOWN, attribute_hits, read_attributes

SHAPE_COUNT, SEED = 1200, 7
EMPTY_GRID = np.zeros((64, 64, 64), dtype=bool)


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    """The val and test shapes of a built-in dataset, each with the caption that names all its attributes."""
    directory = tmp_path_factory.mktemp("dataset")
    write_catalogue(directory, SHAPE_COUNT, SEED)
    shapes = [shape for shape in generate_furniture(SHAPE_COUNT, SEED) if shape.split != "train"]
    meshes = (trimesh.Trimesh(shape.vertices, shape.faces, process=False) for shape in shapes)
    captions = pd.read_csv(directory / "captions.csv").groupby("id").caption.last()
    return SimpleNamespace(
        shapes=shapes,
        grids=[mesh_to_tsdf(mesh, 64).occupancy for mesh in meshes],
        prompts=[captions[shape.id] for shape in shapes],
        mentions=pd.read_csv(directory / "mentions.csv"),
    )


def compute_accuracies(grids, prompts, mentions):
    return attribute_hits(grids, prompts, mentions).groupby("attribute").hit.mean()


def find_grid(held_out, category, **attributes):
    return next(
        grid.copy()
        for shape, grid in zip(held_out.shapes, held_out.grids, strict=True)
        if shape.category.name == category and attributes.items() <= shape.attributes.items()
    )


def is_unknown(grid, category):
    return set(read_attributes(grid, category).values()) == {UNKNOWN}


def generate_non_furniture_grids():
    """Yield empty, full and random grids, then boxes, ellipsoids and smoothed noise of random proportions."""
    rng = np.random.default_rng(0)
    offsets = np.abs(np.indices(EMPTY_GRID.shape) - 31.5)
    yield from (EMPTY_GRID, ~EMPTY_GRID)
    for density in (0.001, 0.1, 0.5):
        yield rng.random(EMPTY_GRID.shape) < density
    for _ in range(40):
        radii = rng.permutation([26.5, *rng.uniform(0.6, 26.5, 2)])
        scaled_offsets = offsets / radii[:, None, None, None]
        box = scaled_offsets.max(axis=0) < 1
        yield box
        yield (scaled_offsets**2).sum(axis=0) < 1
        yield (ndimage.gaussian_filter(rng.normal(size=EMPTY_GRID.shape), 3) > 0) & box


def test_attribute_hits_scores_real_shapes_at_least_97_percent(held_out):
    accuracies = compute_accuracies(held_out.grids, held_out.prompts, held_out.mentions)
    expected_names = {f"{category.name}.{name}" for category in CATEGORIES for name in category.attributes}
    assert set(accuracies.index) == expected_names
    assert accuracies.mean() >= 0.97
    assert accuracies.min() >= 0.9


def test_attribute_hits_tolerates_noise_translation_and_scaling(held_out):
    rng = np.random.default_rng(0)
    noise = ndimage.gaussian_filter(rng.normal(size=EMPTY_GRID.shape), 1.5)
    noise *= 0.1 / noise.std()

    def perturb_grid(grid):
        scale = rng.uniform(0.95, 1.1)
        translation = 31.5 * (1 - scale) + rng.uniform(-1.5, 1.5, 3)
        transformed = ndimage.affine_transform(grid.astype(float), [scale] * 3, translation, order=1)
        perturbed = ndimage.gaussian_filter(transformed, 0.6) + noise > 0.5
        perturbed[tuple(rng.integers(0, 64, (3, 5)))] = True
        return perturbed

    grids = [perturb_grid(grid) for grid in held_out.grids]
    assert compute_accuracies(grids, held_out.prompts, held_out.mentions).mean() >= 0.95


def test_attribute_hits_tolerates_reflection_along_x(held_out):
    grids = [grid[::-1] for grid in held_out.grids]
    assert compute_accuracies(grids, held_out.prompts, held_out.mentions).mean() >= 0.97


def test_attribute_hits_scores_shuffled_prompts_at_chance(held_out):
    rng = np.random.default_rng(0)
    prompts = np.array(held_out.prompts)
    assert compute_accuracies(held_out.grids, list(rng.permutation(prompts)), held_out.mentions).mean() < 0.15

    categories = np.array([shape.category.name for shape in held_out.shapes])
    for category in CATEGORIES:
        prompts[categories == category.name] = rng.permutation(prompts[categories == category.name])
    chance = np.mean([1 / len(values) for category in CATEGORIES for values in category.attributes.values()])
    accuracies = compute_accuracies(held_out.grids, list(prompts), held_out.mentions)
    assert accuracies.mean() == pytest.approx(chance, abs=0.07)


def test_read_attributes_returns_unknown_for_wrong_category_or_upside_down_shape(held_out):
    for shape, grid in zip(held_out.shapes[:120], held_out.grids, strict=False):
        assert all(is_unknown(grid, other.name) for other in CATEGORIES if other is not shape.category), shape.id
        if shape.category.name in ("chair", "sofa", "bed"):
            assert is_unknown(grid[:, ::-1], shape.category.name), shape.id


def test_read_attributes_returns_unknown_for_boxes_ellipsoids_and_noise():
    for grid in generate_non_furniture_grids():
        for category in CATEGORIES:
            assert read_attributes(grid, category.name) == dict.fromkeys(category.attributes, UNKNOWN)


def test_read_attributes_returns_unknown_for_missing_arm_or_leg(held_out):
    chair = find_grid(held_out, "chair", arms="yes", base="legs")
    one_arm, three_legs = chair.copy(), chair.copy()
    one_arm[:32, 33:, 29:] = False
    three_legs[:32, :22, :32] = False
    original = read_attributes(chair, "chair")
    assert (original["arms"], original["base"]) == ("yes", "legs")
    assert read_attributes(one_arm, "chair") == original | {"arms": UNKNOWN}
    assert read_attributes(three_legs, "chair") == original | {"base": UNKNOWN}


def test_attribute_hits_returns_one_row_per_mention_and_misses_for_empty_grid(held_out):
    mentions = pd.DataFrame(
        [
            ("a rocking armchair", "chair", "arms", "yes"),
            ("a rocking armchair", "chair", "base", "rocker"),
            ("a chair with no arms", "chair", "arms", "no"),
        ],
        columns=["caption", "category", "attribute", "value"],
    )
    chair = find_grid(held_out, "chair", arms="yes", base="legs")
    prompts = ["a rocking armchair", "a chair", "a chair with no arms"]
    assert attribute_hits([chair, chair, EMPTY_GRID], prompts, mentions).to_dict("list") == {
        "sample": [0, 0, 2],
        "attribute": ["chair.arms", "chair.base", "chair.arms"],
        "hit": [True, False, False],
    }
    assert attribute_hits([], [], mentions).empty


def test_read_attributes_rejects_unsupported_category_and_non_boolean_grid():
    with pytest.raises(ShapewrightError, match='category "stool"'):
        read_attributes(EMPTY_GRID, "stool")
    with pytest.raises(ShapewrightError, match="boolean array, got dtype float64"):
        read_attributes(EMPTY_GRID.astype(float), "chair")


def test_attribute_hits_rejects_mismatched_lengths(held_out):
    with pytest.raises(ShapewrightError, match="same length, got 2 and 1"):
        attribute_hits([EMPTY_GRID, EMPTY_GRID], ["a chair"], held_out.mentions)

import pytest

import shapewright
from tests.generation.examples import STORED_MODEL_DIRECTORY


def load_with_shared_clip(model_directory, clip):
    model = shapewright.load_model(model_directory)
    model.text.clip = clip
    return model


@pytest.fixture(scope="session")
def model(clip):
    """A tiny model that has every network."""
    return load_with_shared_clip(STORED_MODEL_DIRECTORY, clip)


@pytest.fixture(scope="session")
def starter(clip):
    return load_with_shared_clip("starter", clip)

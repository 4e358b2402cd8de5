from pathlib import Path

import pytest

import shapewright


@pytest.fixture
def released_model(clip, monkeypatch):
    """A model that release 0.1.0 trained and saved."""
    monkeypatch.setenv("SHAPEWRIGHT_PRECISION", "float32")
    model = shapewright.load_model(Path(__file__).parent / "1" / "model")
    model.text.clip = clip
    return model

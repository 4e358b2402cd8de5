"""Check with fixed geometric rules whether a shape has the attributes that its prompt names."""

from shapewright.metrics.attributes.checker import attribute_hits, read_attributes
from shapewright.metrics.attributes.measures import UNKNOWN

__all__ = ["UNKNOWN", "attribute_hits", "read_attributes"]

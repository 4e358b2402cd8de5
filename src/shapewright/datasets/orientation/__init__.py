"""Estimation of the up and front directions of each shape in a dataset."""

"""Typed schemas of params.yaml and of stored metadata."""

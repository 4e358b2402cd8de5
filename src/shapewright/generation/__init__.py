"""Inference: the exported model, its generators, and completion and editing of input shapes."""

"""The forward process, the conditioning interface and the samplers, as functions on tensors."""

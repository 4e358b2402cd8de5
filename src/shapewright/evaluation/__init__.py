"""Sampling from trained models and scoring the samples against held-out shapes."""

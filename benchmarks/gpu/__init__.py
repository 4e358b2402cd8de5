"""Check the GPU code paths against the CPU, then time them. It needs no DVC, Prefect, CLIP, network or project."""

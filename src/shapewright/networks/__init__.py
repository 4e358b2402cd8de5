"""The neural networks, their shared layers and their weight files.

The name of an `nn.Module` attribute that holds weights is a key in saved models, so it must not change. Every denoising
network has `bind_condition`, the interface that `shapewright.diffusion.conditioning` defines.
"""

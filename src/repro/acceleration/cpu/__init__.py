"""CPU kernels for training and inference. Each matches PyTorch up to rounding error."""

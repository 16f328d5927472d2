"""Networks assembled from blocks, their names, sizes and checkpoints."""

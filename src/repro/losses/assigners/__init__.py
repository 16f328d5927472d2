"""Label assignment: which predictions are trained on which ground-truth boxes."""

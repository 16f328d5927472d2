"""From a split to augmented training batches."""

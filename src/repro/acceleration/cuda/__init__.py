"""Fast paths for a GPU. Each one changes rounding only, so none of them is part of a run's key."""

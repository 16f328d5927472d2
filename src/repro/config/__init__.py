"""`Recipe`: every training and inference setting, defined once."""

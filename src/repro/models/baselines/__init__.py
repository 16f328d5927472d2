"""The detectors that the two papers compare against."""

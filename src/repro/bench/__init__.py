"""Benchmarks. Each times this package and a peer implementation in one run, on the same cores."""

"""Executors that run a sweep's jobs, locally or on Slurm, and the monitor of their progress."""

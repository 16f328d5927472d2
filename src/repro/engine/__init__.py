"""Training and inference: the trainer, optimizers, schedule, snapshots and distributed launch."""

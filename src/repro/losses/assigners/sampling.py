"""Faster R-CNN's sampling of positives and negatives, independent of the number of ranks."""

from collections.abc import Callable

import torch
from torch import Tensor, distributed

from repro.blocks.synchronization import SynchronizedModule

Masks = tuple[list[Tensor], list[Tensor]]


class SynchronizedSampler(SynchronizedModule):
    """Draw for this rank's images the samples that one process would draw for the whole batch.

    Ranks must have the same random seed, and image i of the batch must be on rank i % `rank_count`.

    Args:
        sampler: torchvision's `BalancedPositiveNegativeSampler`.

    Attributes:
        loss_scale: After a call, this rank's sample count over the mean count per rank. It converts a mean over this
            rank's samples into its part of the mean over the batch.
    """

    def __init__(self, sampler: Callable[[list[Tensor]], Masks]) -> None:
        super().__init__()
        self.sampler = sampler
        self.loss_scale = 1.0

    def forward(self, labels: list[Tensor]) -> Masks:
        """Return the (N,) masks of sampled positives and of sampled negatives for each image.

        Args:
            labels: For each image (N,): above 0 for a positive, 0 for a negative and -1 to ignore.
        """
        if self.rank_count == 1:
            self.loss_scale = 1.0
            return self.sampler(labels)
        local_images = slice(distributed.get_rank(), None, self.rank_count)
        counts = labels[0].new_zeros(len(labels) * self.rank_count, 2, dtype=torch.int64)
        counts[local_images] = torch.stack([torch.stack([(row > 0).sum(), (row == 0).sum()]) for row in labels])
        # The random numbers that an image consumes depend only on its counts, so placeholders represent other ranks'.
        batch_labels = [counts.new_tensor([1, 0]).repeat_interleave(row) for row in self.sum_over_ranks(counts)]
        batch_labels[local_images] = labels
        positives, negatives = self.sampler(batch_labels)
        sample_counts = torch.stack([p.sum() + n.sum() for p, n in zip(positives, negatives, strict=True)])
        self.loss_scale = int(sample_counts[local_images].sum()) * self.rank_count / int(sample_counts.sum())
        return positives[local_images], negatives[local_images]

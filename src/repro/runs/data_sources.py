"""The splits that a profile trains and scores on, and their description for records."""

from dataclasses import dataclass
from pathlib import Path

from repro.data import MissingDataError, Split, fingerprint, generate_scenes, open_split, require_complete, select
from repro.data.opening import find_splits
from repro.data.splits import OFFICIAL_COUNTS
from repro.runs.profile import Profile
from repro.runs.run import compute_digest
from repro.runs.store import Record, RecordStore

CLASS_COUNTS = {"visdrone": 10, "uavdt": 3}
_DATA_HINT = "Set REPRO_DATA or --data to the directory that holds it; `repro data download visdrone` fetches VisDrone."


@dataclass(frozen=True)
class DataSources:
    """The datasets of `profile` under the directory `root`, which is None if the user named none."""

    profile: Profile
    root: Path | None = None

    def open_splits(self, dataset: str) -> dict[str, Split]:
        """Open the training split and then the scored splits, by name. Raises `MissingDataError` if one is absent."""
        config, root = self.profile.datasets[dataset], self.root
        if self.profile.generated:
            root = RecordStore(self.profile.name).directory / "scenes"
            generate_scenes(root)
        if root is None:
            raise MissingDataError(f"The {self.profile.name} profile needs {dataset}. {_DATA_HINT}")
        splits = {name: self._open_split(root, dataset, name) for name in ("train", *config.scored)}
        if config.complete:
            for split in splits.values():
                require_complete(split)
        return splits

    def _open_split(self, root: Path, dataset: str, split_name: str) -> Split:
        """Open one split, restricted to the profile's image list if it has one."""
        reader_name = None if dataset == "custom" else dataset
        names = self.profile.read_image_names(dataset, split_name)
        if names is None:
            return open_split(root, split_name, reader_name)
        if dataset == "uavdt" and (source := find_splits(root, dataset)[dataset].get(split_name)):
            # Without `names`, the UAVDT reader rejects a video that lacks any labelled frame.
            split = source.read(names=names)  # type: ignore[call-arg]
            if split.has_images:
                return select(split, names)
        return select(open_split(root, split_name, reader_name), names)


def describe_splits(splits: dict[str, Split]) -> Record:
    """Return the `fingerprint`, the image count of each split (`images`) and the class count (`classes`)."""
    return {
        "fingerprint": compute_digest({name: fingerprint(split) for name, split in splits.items()}),
        "images": {name: len(split.samples) for name, split in splits.items()},
        "classes": len(splits["train"].classes),
    }


def describe_expected_data(dataset: str, profile: Profile) -> Record:
    """Return `images` and `classes` without opening `dataset`, from the profile's lists and the official sizes."""
    if dataset not in CLASS_COUNTS:
        raise MissingDataError(f"The {profile.name} profile needs its dataset. {_DATA_HINT}")
    image_counts = {}
    for split_name in ("train", *profile.datasets[dataset].scored):
        names = profile.read_image_names(dataset, split_name)
        image_counts[split_name] = OFFICIAL_COUNTS[dataset, split_name][0] if names is None else len(names)
    return {"images": image_counts, "classes": CLASS_COUNTS[dataset]}

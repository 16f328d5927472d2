"""Opening a dataset split from the path that the user gives."""

from pathlib import Path

from repro.data import images
from repro.data.datasets import uavdt, visdrone
from repro.data.directories import find_subdirectory, format_truncated_list, list_files_by_stem
from repro.data.discovery import SplitSource, discover_sources, parse_split_name
from repro.data.parsing.image_sizes import read_sizes
from repro.data.sample import SPLITS, MissingDataError, Split, normalize_split_name
from repro.errors import ReproError

DATASETS = ("visdrone", "uavdt", "custom")
NO_TRAIN_SPLIT_HINT = "To train on an export without splits, put `train` in the name of its JSON file or directory"
_DOWNLOAD_HINTS = {"visdrone": "`repro data download visdrone` fetches VisDrone", "uavdt": uavdt.DOWNLOAD_INSTRUCTIONS}


def find_splits(root: Path, dataset: str | None = None) -> dict[str, dict[str, SplitSource]]:
    """Return the unread splits under `root`, by dataset and split name, in the order of `DATASETS` and `SPLITS`."""
    if dataset not in (None, *DATASETS):
        raise ReproError(f"unknown dataset {dataset!r}; choose from {', '.join(DATASETS)}")
    root = Path(root).expanduser()
    sources = discover_sources(root.absolute())
    datasets: dict[str, dict[str, SplitSource]] = {}
    for name in [dataset] if dataset else DATASETS:
        for split in SPLITS:
            if copies := [source for source in sources if (source.dataset, source.split) == (name, split)]:
                datasets.setdefault(name, {})[split] = _select_copy(copies)
    if not datasets:
        problem = f"holds no {dataset or 'known'} dataset" if root.exists() else "does not exist"
        hint = _DOWNLOAD_HINTS.get(dataset or "visdrone", "Name its data.yaml or COCO JSON")
        raise MissingDataError(f"{root} {problem}. {hint}")
    return datasets


def open_split(root: Path, split: str, dataset: str | None = None, *, need_images: bool = True) -> Split:
    """Read the labels and image sizes of one split. Nothing is written under `root`.

    Args:
        root: A directory of datasets, one dataset's directory, a `data.yaml`, a COCO JSON file or an archive.
        split: "train", "val" or "test".
        dataset: "visdrone", "uavdt" or "custom". None takes the first of these that is present.
        need_images: Whether a split with labels only is an error.

    Raises:
        MissingDataError: The dataset, the split or its images are absent.
        ReproError: A file is invalid.
    """
    split = normalize_split_name(split)
    name, sources = next(iter(find_splits(root, dataset).items()))
    if split not in sources:
        hint = {("custom", "train"): NO_TRAIN_SPLIT_HINT, ("visdrone", split): _DOWNLOAD_HINTS["visdrone"]}
        message = f"{root} has no {split} split of the {name} dataset, only {', '.join(sources)}"
        raise MissingDataError(f"{message}. {hint[name, split]}" if (name, split) in hint else message)
    result = sources[split].read()
    if need_images and not result.has_images:
        advice = _DOWNLOAD_HINTS.get(name, "Put them next to it, or in an images directory there")
        raise MissingDataError(f"{sources[split].path} has the labels of {name} {split}, but not its images. {advice}")
    return result


def read_labels(annotations_dir: Path, sizes_csv: Path | None = None) -> Split:
    """Read a split from VisDrone annotation files.

    Args:
        annotations_dir: The `annotations` directory, or its parent.
        sizes_csv: A table with the columns stem, width and height. None reads sizes from the adjacent `images`.
    """
    if not annotations_dir.is_dir():
        raise MissingDataError(f"{annotations_dir} is not a directory")
    directory = (find_subdirectory(annotations_dir, "annotations") or annotations_dir).absolute()
    split = parse_split_name(directory.parent.name) or "train"
    if sizes_csv is None:
        image_directory = find_subdirectory(directory.parent, "images")
        image_paths = list_files_by_stem(image_directory, images.SUFFIXES) if image_directory else {}
        return visdrone.read_annotations(directory, split, image_paths)
    result = visdrone.read_annotations(directory, split, {}, read_sizes(sizes_csv))
    if missing := [sample.name for sample in result.samples if not sample.width]:
        raise ReproError(f"{sizes_csv} gives no size for {format_truncated_list(missing)}")
    return result


def _select_copy(copies: list[SplitSource]) -> SplitSource:
    """Return the copy with the lowest rank and depth or, if there is a tie, a source that raises when it is read."""

    def get_priority(source: SplitSource) -> tuple[int, int]:
        return source.rank, len(source.path.parts)

    best = min(copies, key=get_priority)
    tied_paths = [source.path for source in copies if get_priority(source) == get_priority(best)]
    if len(tied_paths) == 1:
        return best

    def raise_ambiguity(**_: object) -> Split:
        raise ReproError(
            f"more than one copy of {best.dataset} {best.split}: {format_truncated_list(tied_paths)}; "
            "name the one to use"
        )

    return SplitSource(best.dataset, best.split, best.path, raise_ambiguity)

"""Where prediction results go: an output directory, or a list whose memory is bounded."""

import json
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import psutil
from numpy.typing import NDArray

from repro.api.detection_files import DetectionFiles
from repro.api.settings import PredictSettings
from repro.errors import ReproError
from repro.utils.files import create_unique_path, write_atomically

SETTINGS_FILE = "settings.json"  # `repro score` reads the confidence threshold from it
CGROUP_ROOT = Path("/sys/fs/cgroup")
RESULT_MEMORY_FRACTION = 0.5  # of the available memory, which a list of results may fill
MEMORY_CHECK_BYTES = 64 * 2**20  # smaller lists are not checked, so that a single image pays nothing


@dataclass
class OutputDirectory:
    """A directory of predictions. Consecutive calls with equal `request`s share it, and overwrite none of its files."""

    request: tuple[Path, dict[str, Any]]
    path: Path
    used_stems: set[str] = field(default_factory=set)
    files: DetectionFiles | None = None  # created when the first job starts


def open_output_directory(
    settings: PredictSettings, summary: Mapping[str, Any], previous: OutputDirectory | None
) -> OutputDirectory:
    """Create the output directory of one call, relative to the current directory, or return `previous`.

    Args:
        settings: Its `project`, `name`, `save_dir` and `exist_ok` choose the path.
        summary: The mode and thresholds, which are written to `SETTINGS_FILE`.
        previous: The directory of the model's last call that saved files.
    """
    default_path = Path(settings.project or "runs/detect", settings.name or summary["mode"])
    path = Path(settings.save_dir or default_path).expanduser().absolute()
    request, overwrite = (path, dict(summary)), settings.exist_ok or settings.save_dir
    if previous and previous.request == request and previous.path.is_dir() and not overwrite:
        return previous
    path = path if overwrite else create_unique_path(path, directory=True)
    with write_atomically(path / SETTINGS_FILE) as temporary_path:
        temporary_path.write_text(json.dumps(summary, indent=2))
    return OutputDirectory(request, path)


@contextmanager
def convert_write_errors(source: str | Path, directory: Path) -> Iterator[None]:
    """Convert an `OSError` to a `ReproError` that names the `source` of the results and their `directory`."""
    try:
        yield
    except OSError as error:
        raise ReproError(f"Cannot write the results of {source} to {directory}: {error.strerror or error}") from None


def write_jpeg(path: Path, image: NDArray) -> None:
    """Write a BGR image, raising `OSError` where `cv2.imwrite` would return False."""
    full_chroma = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]  # keeps a thin line's color
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(".jpg", image, full_chroma)[1].tobytes())


def collect_results(results: Generator[Any]) -> list[Any]:
    """Return `list(results)`, but raise before the images that they hold exhaust the memory."""
    collected: list[Any] = []
    total_bytes, limit = 0, None
    with closing(results):
        for result in results:
            total_bytes += getattr(result, "orig_img", result).nbytes  # `embed` yields tensors
            if total_bytes > MEMORY_CHECK_BYTES:
                limit = limit or RESULT_MEMORY_FRACTION * (get_available_memory() + total_bytes)
                if total_bytes > limit:
                    raise ReproError(
                        f"The results of {len(collected) + 1:,} frames hold {total_bytes / 1e9:.1f} GB, over "
                        f"{RESULT_MEMORY_FRACTION:.0%} of the available memory. Pass stream=True and iterate over them."
                    )
            collected.append(result)
    return collected


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate, within any cgroup limit of a container or Slurm job."""
    memberships = Path("/proc/self/cgroup").read_text().splitlines() if psutil.LINUX else []
    groups = [Path(line.split(":", 2)[2].lstrip("/")) for line in memberships]
    limit_files = (
        file
        for group in groups
        for ancestor in (group, *group.parents)
        for file in (CGROUP_ROOT / ancestor / "memory.max", CGROUP_ROOT / "memory" / ancestor / "memory.limit_in_bytes")
    )
    limits = [text for file in limit_files if file.exists() and (text := file.read_text().strip()).isdecimal()]
    resident_bytes = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(max(int(limit) - resident_bytes, 0) for limit in limits)])

"""`repro data`."""

import shutil
from typing import Annotated, Any

import typer

from repro.cli.output import Data, Json, format_table, print_result, require_data
from repro.errors import ReproError

app = typer.Typer(help="Fetch and check datasets.", no_args_is_help=True, rich_markup_mode=None)

Dataset = Annotated[str | None, typer.Option(help="visdrone, uavdt or custom, if the directory holds several.")]


@app.command()
def check(
    data: Data = None,
    dataset: Dataset = None,
    decode: Annotated[bool, typer.Option(help="Decode every image, to find corrupt ones.")] = True,
    as_json: Json = False,
) -> None:
    """Count downloaded split's images and boxes, and list every warning with its file and line."""
    from repro.data.validation import check_datasets

    _print_summaries(check_datasets(require_data(data), dataset, decode), as_json)


@app.command()
def download(
    dataset: Annotated[str, typer.Argument(help="visdrone, or uavdt to be told where to get it.")],
    data: Data = None,
    split: Annotated[list[str] | None, typer.Option(help="train, val or test; repeatable. [default: all]")] = None,
    mirror: Annotated[str | None, typer.Option(help="The URL of another directory with the official zips.")] = None,
    as_json: Json = False,
) -> None:
    """Download, verify and unpack a dataset. An interrupted download resumes."""
    from repro.data.datasets import uavdt
    from repro.data.download import MIRROR, download_visdrone
    from repro.data.sample import SPLITS
    from repro.data.validation import summarize_split

    if dataset.lower() == "uavdt":
        raise ReproError(f"UAVDT must be downloaded by hand. {uavdt.DOWNLOAD_INSTRUCTIONS}")
    if dataset.lower() != "visdrone":
        raise ReproError(f"unknown dataset {dataset!r}; choose from visdrone, uavdt")
    splits = download_visdrone(require_data(data), split or SPLITS, mirror or MIRROR)
    _print_summaries({name: summarize_split(downloaded) for name, downloaded in splits.items()}, as_json)


@app.command("cache")
def manage_cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete the decoded images. Safe during training.")] = False,
    clear_archives: Annotated[
        bool, typer.Option("--clear-archives", help="Delete the unpacked archives, which running jobs may be reading.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show the disk usage of decoded images and unpacked archives, or clear them."""
    from repro.data import archives, pixel_cache

    if clear:
        pixel_cache.clear_entries()
    if clear_archives and archives.get_cache_directory().exists():
        shutil.rmtree(archives.get_cache_directory())
    sizes = [size for _, size, _ in pixel_cache.list_entries()]
    pixel_usage = {"path": str(pixel_cache.get_directory()), "files": len(sizes), "bytes": sum(sizes)}
    sizes = [path.stat().st_size for path in archives.get_cache_directory().glob("*/**/*") if path.is_file()]
    archive_usage = {"path": str(archives.get_cache_directory()), "files": len(sizes), "bytes": sum(sizes)}
    limit = pixel_cache.get_limit_bytes()
    usage: dict[str, dict[str, Any]] = {"pixels": pixel_usage | {"limit_bytes": limit}, "archives": archive_usage}
    rows = [
        {"cache": name, "files": entry["files"], "GB": f"{entry['bytes'] / 1e9:.2f}", "path": entry["path"]}
        for name, entry in usage.items()
    ]
    print_result(
        usage,
        as_json,
        f"{format_table(rows)}\nThe limit on pixels is {limit / 1e9:g} GB ({pixel_cache.LIMIT_VARIABLE}).",
    )


def _print_summaries(summaries: dict[str, dict[str, Any]], as_json: bool) -> None:
    parts = []
    for name, summary in summaries.items():
        lines = [
            "{dataset} {0}: {images:,} images in {scenes:,} scenes, {boxes:,} boxes (at most {most_boxes:,} an image), "
            "{ignored_regions:,} ignored regions".format(name.rpartition("-")[2], **summary),
            format_table([{"class": label, "boxes": count} for label, count in summary["per_class"].items()]),
        ]
        if shared := summary.get("scenes_also_in_train"):
            lines.append(f"{shared} of its {summary['scenes']} scenes also occur in train, which inflates its scores")
        parts.append("\n".join(lines + summary["oddities"]))
    print_result(summaries, as_json, "\n\n".join(parts))

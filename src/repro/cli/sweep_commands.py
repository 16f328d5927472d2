"""The commands that produce the results: `plan`, `tables`, `weights`, `book`, `publish` and `measure`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from repro.cli.output import Data, Json, format_table, parse_assignments, print_result, require_data
from repro.errors import ReproError

ProfileName = Annotated[str, typer.Option("--profile", help="demo, laptop, workstation, gpu, paper or a TOML file.")]
Only = Annotated[
    str | None, typer.Option(help="Comma-separated rows (dgf-table2:A), tables (dgf-table2) or papers (dgf).")
]
Seeds = Annotated[int | None, typer.Option(min=1, help="Seeds per row; by default the profile's count, or 1.")]
Jobs = Annotated[
    int | None, typer.Option(min=1, help="Concurrent runs; by default as many as the GPUs or cores allow.")
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Train every run again, whatever records exist.")]


class Executor(StrEnum):
    local = "local"
    slurm = "slurm"


class Fact(StrEnum):
    sizes = "sizes"
    memory = "memory"
    fps = "fps"
    pace = "pace"
    levels = "levels"


def plan(
    profile: ProfileName = "demo",
    only: Only = None,
    seeds: Seeds = None,
    fresh: Fresh = False,
    data: Data = None,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """List the runs of a sweep, with the estimated time and memory of the unfinished ones."""
    from repro.papers.plan import plan_tables
    from repro.papers.plan_estimate import estimate_plan, format_duration

    planned = plan_tables(profile, only, data, seeds, fresh)
    estimate = estimate_plan(planned, jobs)
    runs = estimate["runs"]
    pending_count = sum(not run["done"] for run in runs)
    lines = [format_table([_format_run(run) for run in runs]), f"{pending_count} of {len(runs)} runs left."]
    if pending_count:
        lines.append(
            f"Measured on one {estimate['device']}: about {format_duration(estimate['seconds_left'])} in total."
        )
        if estimate["jobs"] > 1:
            wall_time = format_duration(estimate["wall_seconds_left"])
            lines.append(f"On {estimate['jobs']} of them, one run each: about {wall_time}.")
        if planned.profile.requires_gpu and estimate["device"].endswith(" core"):
            lines.append(f"The {planned.profile.name} profile requires a GPU. Plan on a GPU machine for its times.")
        lines += [f"Missing data: {error}" for error in planned.missing.values()]
    print_result(estimate, as_json, "\n".join(lines).lstrip())


def _format_run(run: dict[str, Any]) -> dict[str, str]:
    from repro.papers.plan_estimate import format_duration

    cells = {name: run[name] for name in ("key", "model", "row")}
    if run["done"]:
        return cells | {"time left": "done", "memory": ""}
    memory = f"{run['memory_bytes'] / 2**30:.1f} GiB" + (", checkpointed" if run["checkpointing"] else "")
    return cells | {"time left": format_duration(run["seconds_left"]), "memory": memory}


def tables(
    profile: ProfileName = "demo",
    only: Only = None,
    seeds: Seeds = None,
    fresh: Fresh = False,
    data: Data = None,
    jobs: Jobs = None,
    ranks: Annotated[int, typer.Option(min=1, help="Devices for each run.")] = 1,
    executor: Executor = Executor.local,
    slurm: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Such as partition=gpu.")] = None,
    render: Annotated[bool, typer.Option(help="Build the book afterwards, if this is a checkout.")] = True,
) -> None:
    """Train every run that has no record, then build the book."""
    from repro.papers.plan import plan_tables
    from repro.runs.store import CHECKOUT_DIRECTORY

    if slurm and executor != Executor.slurm:
        raise ReproError("--slurm (SLURM=) needs --executor slurm (EXECUTOR=slurm).")
    planned = plan_tables(profile, only, data, seeds, fresh)
    failures = planned.run(jobs, ranks, parse_assignments(slurm) if executor == Executor.slurm else None)
    if render and CHECKOUT_DIRECTORY:
        book(profile, data)
    if fresh:
        from repro.report.rerun import compare_with_published

        typer.echo(
            format_table(compare_with_published(planned))
            or "None of these runs has a published record to compare with."
        )
    if planned.profile.generated:
        typer.echo(
            "These runs used generated scenes, so their scores are no evidence. For real ones:\n"
            "  .venv/bin/repro data download visdrone --data datasets\n"
            "  make tables PROFILE=laptop REPRO_DATA=datasets"
        )
    _raise_failures(failures)


def weights(
    name: Annotated[str, typer.Argument(help="The name of weights, such as kestrel-visdrone.")],
    fresh: Annotated[bool, typer.Option("--fresh", help="Train every stage, whatever weights exist.")] = False,
    data: Data = None,
) -> None:
    """Train shipped weights again from their recorded recipe, stage by stage."""
    from repro.papers.shipped_weights import get_weight_source, plan_stage, train_chain

    source, data = get_weight_source(name), require_data(data)
    _raise_failures(train_chain(source, data, fresh))
    typer.echo(f"The weights are at {plan_stage(source, data).jobs[0].weights_path}")


def _raise_failures(failures: dict[str, str]) -> None:
    if failures:
        details = "".join(f"\n  {label}: {message}" for label, message in failures.items())
        raise ReproError(f"{len(failures)} runs failed:{details}")


def book(profile: ProfileName = "laptop", data: Data = None) -> None:
    """Execute the notebooks on a profile's records and build the book, with qualitative results if --data is given."""
    from repro.report.book import build_book
    from repro.runs.profile import load_profile

    typer.echo(f"The book is at {build_book(load_profile(profile), data)}")


def publish(
    profile: Annotated[
        str | None, typer.Option(help="A profile or TOML file; by default every built-in profile.")
    ] = None,
    weights: Annotated[bool, typer.Option("--weights", help="Also update the weights in the package.")] = False,
) -> None:
    """Copy new records and detections into results/, and refresh the notebooks' outputs and the README."""
    from repro.report.publish import (
        list_publishable_profiles,
        publish_facts,
        publish_records,
        publish_weights,
        refresh_notebooks,
        refresh_readme,
    )
    from repro.runs.profile import load_profile

    for selected_profile in [load_profile(profile)] if profile else list_publishable_profiles():
        typer.echo(f"Published {publish_records(selected_profile)} {selected_profile.name} records.")
    typer.echo(f"Published {publish_facts()} facts.")
    if weights:  # before the model cards, which read them
        typer.echo(f"Published the weights of: {', '.join(publish_weights()) or 'no run, as none was trained here'}.")
    refresh_notebooks()
    refresh_readme()


def measure(
    fact: Fact,
    data: Data = None,
    sizes: Annotated[
        str | None, typer.Option(help="For levels: a CSV of image sizes, if the images are absent.")
    ] = None,
) -> None:
    """Record what no run measures: model sizes, training memory, frame rates, throughput or Figure 4's counts."""
    from pathlib import Path

    from repro.bench import measurements

    if fact == Fact.sizes:
        measurements.record_sizes()
    elif fact == Fact.memory:
        measurements.record_memory()
    elif fact == Fact.fps:
        measurements.record_fps(require_data(data))
    elif fact == Fact.pace:
        measurements.record_throughput()
    else:
        measurements.record_levels(require_data(data), Path(sizes) if sizes else None)
    typer.echo(f"Recorded {fact}; `make publish` copies it into results/.")

"""Executing the notebooks and building the book, in the work directory so that the checkout is not modified."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from repro.errors import ReproError
from repro.runs.profile import BUILT_IN_PROFILE_DIRECTORY, Profile
from repro.runs.store import CHECKOUT_DIRECTORY, RecordStore, get_results_directory, get_work_directory
from repro.utils import environment


def get_repository_root() -> Path:
    if CHECKOUT_DIRECTORY is None:
        raise ReproError("The book is built from a checkout of the repository, which this installation is not.")
    return CHECKOUT_DIRECTORY


def list_notebooks() -> list[Path]:
    return sorted(get_repository_root().glob("notebooks/*/*.ipynb"))


def list_parameters(notebook_path: Path) -> list[str]:
    """Return the names that a notebook's parameters cell declares."""
    try:
        import papermill
    except ImportError:
        raise ReproError('The book needs an extra: in the checkout, pip install ".[book]".') from None
    logging.getLogger("papermill").setLevel(logging.ERROR)
    return list(papermill.inspect_notebook(notebook_path))


def execute_notebook(source: Path, target: Path, parameters: dict[str, Any]) -> None:
    """Execute the notebook `source` into `target`. Raises for an undeclared parameter, where papermill only warns."""
    declared = list_parameters(source)
    import papermill
    from traitlets.config import Config

    if unknown := sorted(set(parameters) - set(declared)):
        raise ReproError(f"{source} has no parameter {', '.join(unknown)}. It has: {', '.join(declared)}.")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory() as directory:
            # Sockets in a private directory, on POSIX, so that no port is open to the machine's other users.
            transport = {"transport": "ipc", "ip": f"{directory}/kernel"} if os.name == "posix" else {}
            options = {"config": Config(KernelManager=transport), "shutdown_kernel": "immediate", "progress_bar": False}
            papermill.execute_notebook(
                source, target, parameters, kernel_name="python3", request_save_on_cell_execute=False, **options
            )
    except papermill.PapermillExecutionError as error:
        raise ReproError(f"{source} failed: {error.ename}: {error.evalue}. See {target}.") from None
    _write_page(target, target)


def _write_page(source: Path, target: Path) -> None:
    """Copy the executed notebook `source` to `target`, as a page of the book."""
    import nbformat

    # The book is published, so papermill's additions, which contain local paths, are removed.
    notebook = nbformat.read(source, 4)
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", ())]
    notebook.metadata.pop("papermill", None)
    for cell in notebook.cells:  # the book takes an image's description from its cell, not from the output
        mime_metadata = (
            metadata for output in cell.get("outputs", ()) for metadata in output.get("metadata", {}).values()
        )
        if descriptions := [
            metadata["alt"] for metadata in mime_metadata if isinstance(metadata, dict) and "alt" in metadata
        ]:
            cell.metadata.setdefault("mystnb", {})["image"] = {"alt": " ".join(descriptions)}
    target.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, target)


def execute_notebooks(profile: Profile, directory: Path, data: Path | None = None, run_tutorials: bool = True) -> None:
    """Execute every notebook into `directory`.

    For a built-in profile on real data, the notebooks show all such profiles that have records. For the synthetic
    profile or a user's TOML file they show that profile only. The tutorials depend on neither `profile` nor `data`, so
    without `run_tutorials` they are copied with their stored outputs.
    """
    os.environ.update(REPRO_WORK=str(get_work_directory()), REPRO_RESULTS=str(get_results_directory()))
    parameters = {"data": str(data.absolute())} if data else {}
    if profile.file.parent != BUILT_IN_PROFILE_DIRECTORY:
        parameters["profile"] = str(profile.file)
    elif profile.generated:
        parameters["profile"] = profile.name

    def execute(source: Path) -> None:
        target, declared = directory / source.relative_to(get_repository_root()), list_parameters(source)
        if source.parent.name == "tutorials" and not run_tutorials:
            _write_page(source, target)
        else:
            execute_notebook(source, target, {name: value for name, value in parameters.items() if name in declared})

    with ThreadPoolExecutor(min(environment.get_thread_count(), 8)) as pool:
        list(pool.map(execute, list_notebooks()))


def build_book(profile: Profile, data: Path | None = None) -> Path:
    """Build the book as `execute_notebooks` describes, and return its front page. Any warning is an error."""
    directory = RecordStore(profile.name).directory / "book"
    shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(get_repository_root() / "book", directory / "book")
    for name in ("_config.yml", "_toc.yml"):
        shutil.copy(get_repository_root() / name, directory)
    execute_notebooks(profile, directory, data, run_tutorials=False)
    command = [
        sys.executable,
        "-c",
        "from jupyter_book.cli.main import main; main()",
        "build",
        "-W",
        "-q",
        str(directory),
    ]
    process = subprocess.run([*command, "--keep-going"], capture_output=True, text=True, check=False)
    if process.returncode:
        raise ReproError(f"The book did not build:\n{process.stderr.partition('Traceback')[0] or process.stderr}")
    return directory / "_build" / "html" / "index.html"

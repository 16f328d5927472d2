"""A Sphinx extension that fills `book/commands.md` from the Makefile and the help of the `repro` command."""

import re
from collections.abc import Iterator
from typing import Any

import typer
from sphinx.application import Sphinx

from repro.cli import app as cli_app
from repro.report.book import get_repository_root

_MAKE_TARGET = re.compile(r"^([a-z-]+):.*## ([^\[\n]+)(?:\[(.*)\])?$", re.MULTILINE)
_MARKDOWN_SYNTAX = re.compile(r"(`[^`]+`)|([\\*_<>\[\]|$-])")


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", fill_page)
    return {"parallel_read_safe": True}


def fill_page(app: Sphinx, document_name: str, source: list[str]) -> None:
    if document_name == "book/commands":
        commands = render_command(typer.main.get_command(cli_app), "repro")
        source[0] = source[0].replace("<!-- generated: make -->", "\n".join(render_make_targets()))
        source[0] = source[0].replace("<!-- generated: commands -->", "\n".join(commands))


def render_make_targets() -> Iterator[str]:
    yield "| Target | Action | Variables |\n|---|---|---|"
    for target, action, variables in _MAKE_TARGET.findall((get_repository_root() / "Makefile").read_text("utf-8")):
        yield f"| `{target}` | {escape_markdown(action)} | {escape_markdown(variables)} |"


def render_command(command: Any, name: str) -> Iterator[str]:
    """Yield a section for `command`, which a user calls as `name`, and then one for each subcommand."""
    context = typer.Context(command, info_name=name)
    yield f"## {name}\n\n{escape_markdown(command.help or '')}\n"
    yield f"```text\n{name} {' '.join(command.collect_usage_pieces(context))}\n```\n"
    rows = [record for parameter in command.params if (record := parameter.get_help_record(context))]
    subcommands = getattr(command, "commands", {})
    if rows:
        yield "| Argument or option | Meaning |\n|---|---|"
        for usage, meaning in rows:
            yield f"| `{usage.replace('|', r'\|')}` | {escape_markdown(' '.join(meaning.split()))} |"
        yield ""
    for subcommand_name, subcommand in subcommands.items():
        link = f"[{subcommand_name}](#{name.replace(' ', '-')}-{subcommand_name})"
        yield f"- {link}: {escape_markdown(subcommand.get_short_help_str(200))}"
    yield ""
    for subcommand_name, subcommand in subcommands.items():
        yield from render_command(subcommand, f"{name} {subcommand_name}")


def escape_markdown(text: str) -> str:
    """Escape Markdown syntax outside code spans."""
    return _MARKDOWN_SYNTAX.sub(lambda match: match[1] or f"\\{match[2]}", text)

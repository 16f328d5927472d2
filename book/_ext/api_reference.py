"""A Sphinx extension that fills `book/api.md` from the package's docstrings.

A name is listed if a package exports it in `__all__`, if the manual or a tutorial imports it, or if it is a model
builder or a group of settings.
"""

import annotationlib
import inspect
import json
import pkgutil
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from sphinx.application import Sphinx

import repro

_PLACEHOLDER = "<!-- generated: api -->"
_SUMMARIES = {
    "Settings": "The keyword arguments of the methods of `Model`. A model or a profile may override a default.",
    "Model builders": "Their arguments are the `**options` of `repro.build` and `repro.load`, and of a table's rows.",
}
_IMPORT = re.compile(r"^from (repro[\w.]*) import (\([^)]+\)|[\w, ]+)", re.MULTILINE)
_INLINE_MARKUP = re.compile(r"`+([^`]+)`+|[*|]|_(?!\w)")


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", fill_page)
    app.connect("autodoc-process-docstring", escape_docstring, priority=400)  # before Napoleon, at 500, adds markup
    app.connect("autodoc-process-docstring", append_field_table, priority=600)
    app.connect("autodoc-before-process-signature", stringify_annotations)
    app.connect("autodoc-process-signature", simplify_signature)
    return {"parallel_read_safe": True}


def fill_page(app: Sphinx, document_name: str, source: list[str]) -> None:
    if document_name == "book/api":
        source[0] = source[0].replace(_PLACEHOLDER, "\n".join(render_sections(Path(app.srcdir))))


def render_sections(book_directory: Path) -> Iterator[str]:
    """Yield MyST with a section per package. An object appears once, under the first name that gives it."""
    names = [*list_exported_names(), *sorted(list_imported_names(book_directory))]
    packages: dict[str, list[str]] = {}
    for name in names:
        packages.setdefault(".".join(name.split(".")[:-1][:2]), []).append(name)
    groups = {
        "repro": [*packages.pop("repro"), *packages.pop("repro.api")],
        "Settings": list_settings_classes(),
        "Model builders": list_model_builders(),
        **dict(sorted(packages.items())),
    }
    rendered_ids = set()
    for title, group in groups.items():
        directives = []
        for name in group:
            if id(member := pkgutil.resolve_name(name)) not in rendered_ids:
                rendered_ids.add(id(member))
                directives.append(render_directive(name, member))
        if directives:
            summary = inspect.getdoc(import_module(title)) if title.startswith("repro") else _SUMMARIES[title]
            yield f"## {title}\n\n{summary or ''}\n"
            yield from (f"```{{eval-rst}}\n{directive}\n```\n" for directive in directives)


def render_directive(name: str, member: Any) -> str:
    if inspect.isclass(member):
        return f".. autoclass:: {name}" + ("" if issubclass(member, BaseModel) else "\n   :members:")
    if inspect.isroutine(member):
        return f".. autofunction:: {name}"
    module, _, attribute = name.rpartition(".")
    keys = ", ".join(f"``{key}``" for key in member) if isinstance(member, dict) else ""
    description = f"Keys: {keys}." if keys else f"An instance of ``{type(member).__name__}``."
    return f".. py:data:: {attribute}\n   :module: {module}\n\n   {description}"


def list_exported_names() -> Iterator[str]:
    packages = [info.name for info in pkgutil.iter_modules(repro.__path__, "repro.") if info.ispkg]
    # `repro.acceleration` exports its entry points to the other packages, not to users.
    for package in ("repro", *(name for name in packages if name != "repro.acceleration")):
        yield from (f"{package}.{name}" for name in getattr(import_module(package), "__all__", ()))


def list_imported_names(book_directory: Path) -> set[str]:
    """Return the qualified names, other than modules, that the manual and the tutorials import from `repro`."""
    texts = [path.read_text("utf-8") for path in book_directory.glob("book/*.md")]
    for path in book_directory.glob("notebooks/tutorials/*.ipynb"):
        texts += ["".join(cell["source"]) for cell in json.loads(path.read_text("utf-8"))["cells"]]
    names = {
        f"{module}.{item.split()[0]}"
        for module, items in _IMPORT.findall("\n".join(texts))
        for item in items.strip("()").split(",")
        if item.strip()
    }
    return {name for name in names if not inspect.ismodule(pkgutil.resolve_name(name))}


def list_settings_classes() -> list[str]:
    """Return `Recipe` and the settings classes of the methods of `Model`."""
    from repro.api.settings import Settings

    def list_descendants(parent: type) -> Iterator[type]:
        for child in parent.__subclasses__():
            if getattr(inspect.getmodule(child), child.__name__, None) is child:
                yield child
                yield from list_descendants(child)

    return ["repro.config.recipe.Recipe", *(f"{cls.__module__}.{cls.__name__}" for cls in list_descendants(Settings))]


def list_model_builders() -> list[str]:
    from repro.models.registry import MODELS

    return [spec.builder.replace(":", ".") for spec in MODELS.values()]


def escape_docstring(app: Sphinx, kind: str, name: str, member: Any, options: Any, lines: list[str]) -> None:
    """Docstrings mark code with single backticks, and have no other inline markup."""

    def convert(match: re.Match[str]) -> str:
        if not match[1]:
            return f"\\{match[0]}"
        is_settings_class = re.fullmatch(r"Recipe|[A-Z]\w+Settings", match[1])
        return rf"\ :class:`~.{match[1]}`\ " if is_settings_class else rf"\ ``{match[1].strip()}``\ "

    lines[:] = [_INLINE_MARKUP.sub(convert, line).removesuffix("\\ ") for line in lines]


def append_field_table(app: Sphinx, kind: str, name: str, member: Any, options: Any, lines: list[str]) -> None:
    """List a pydantic model's fields, each with its default and the comment at the end of its line."""
    if not _is_settings_class(member):
        return
    bases = [base for base in reversed(member.__mro__) if base.__module__.startswith("repro")]
    comments = dict(re.findall(r"^    (\w+): .*  # (.+)", "".join(map(inspect.getsource, bases)), re.MULTILINE))
    lines += ["", ".. list-table::", "   :header-rows: 1", "", "   * - Field", "     - Default", "     - Note"]
    for field_name, field in member.model_fields.items():
        default = "required" if field.is_required() else f"``{field.get_default(call_default_factory=True)!r}``"
        note = [field.description or comments.get(field_name, "")]
        escape_docstring(app, kind, name, member, options, note)
        lines += [f"   * - ``{field_name}``", f"     - {default}", f"     - {note[0]}"]


def stringify_annotations(app: Sphinx, member: Any, is_bound_method: bool) -> None:
    """Sphinx 7 evaluates annotations, which fails for a name that is imported only under `TYPE_CHECKING`."""
    function = inspect.unwrap(getattr(member, "__func__", member))
    if not inspect.isfunction(function):
        return
    try:
        annotationlib.get_annotations(function)
    except NameError:
        function.__annotations__ = annotationlib.get_annotations(function, format=annotationlib.Format.STRING)


def simplify_signature(
    app: Sphinx, kind: str, name: str, member: Any, options: Any, signature: str | None, return_type: str | None
) -> tuple[str | None, str | None]:
    """Omit the signature of a settings class. Elide a default such as `<factory>`, which Sphinx cannot parse."""
    return "" if _is_settings_class(member) else signature and re.sub(r"<[^<>]*>", "...", signature), return_type


def _is_settings_class(member: Any) -> bool:
    return inspect.isclass(member) and issubclass(member, BaseModel)

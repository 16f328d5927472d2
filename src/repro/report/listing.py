"""Source listings of the library's code, for the chapters that explain it."""

import ast
import inspect
from textwrap import dedent
from typing import Any


class Listing:
    """The source of classes, functions or methods, which a notebook renders as one highlighted block.

    The constants and private functions that they read from their own module are listed too, so that no value of the
    method is out of view.
    """

    def __init__(self, *definitions: Any) -> None:
        sources_by_module: dict[Any, list[str]] = {}
        for definition in definitions:
            sources_by_module.setdefault(inspect.getmodule(definition), []).append(
                dedent(inspect.getsource(definition))
            )
        self.text = "\n\n\n".join(_format_module(module, sources) for module, sources in sources_by_module.items())

    def __repr__(self) -> str:
        return self.text

    def _repr_markdown_(self) -> str:
        return f"````python\n{self.text}\n````"


def _format_module(module: Any, sources: list[str]) -> str:
    """Return the name of `module`, the constants that `sources` read, `sources`, and their private functions."""
    module_source = inspect.getsource(module)
    lines, names = module_source.splitlines(), set().union(*(_find_names(ast.parse(source)) for source in sources))
    candidates = {node: defined for node in ast.parse(module_source).body if (defined := _find_defined_names(node))}
    required: set[ast.stmt] = set()
    while added := {node for node, defined in candidates.items() if defined & names} - required:
        required |= added
        names |= set().union(*map(_find_names, added))

    constants, functions = [f"# {module.__name__}"], []
    for node in sorted(required, key=lambda node: node.lineno):
        if isinstance(node, ast.FunctionDef):
            functions.append(inspect.getsource(getattr(module, node.name)))
        else:
            constants.append("\n".join(lines[node.lineno - 1 : node.end_lineno]))
    definitions = "\n\n\n".join(source.strip() for source in dict.fromkeys(sources + functions))
    return "\n".join(constants) + "\n\n" + definitions


def _find_names(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def _find_defined_names(node: ast.stmt) -> set[str]:
    """Return the names that `node` binds, if it is an assignment or a private function."""
    match node:
        case ast.Assign(targets=targets):
            return set().union(*map(_find_names, targets))
        case ast.AnnAssign(target=target):
            return _find_names(target)
        case ast.FunctionDef(name=name) if name.startswith("_"):
            return {name}
    return set()

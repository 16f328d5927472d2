"""Ultralytics' `parse_model`, extended to this package's blocks and the registered ones.

Each such block is replaced by an Ultralytics layer with the same channels, which is exchanged for the block after
parsing. So Ultralytics' own layers are built by its own rules, and none of its globals change.
"""

import ast
import contextlib
import copy
import inspect
import math
import re
from collections.abc import Mapping
from typing import Any

from torch import nn
from ultralytics.nn import tasks
from ultralytics.nn.modules import Conv
from ultralytics.nn.tasks import parse_model
from ultralytics.utils import LOGGER

from repro import blocks
from repro.errors import ReproError
from repro.models.custom_blocks import CUSTOM_BLOCKS, BlockSpec, count_channel_arguments
from repro.models.graph import scale_channels

# A name that Ultralytics defines too, such as SPPF, keeps its meaning there.
PACKAGE_BLOCKS = {name: getattr(blocks, name) for name in blocks.__all__ if not hasattr(tasks, name)}


def get_block_spec(name: str) -> BlockSpec | None:
    """Return the block of this package or of the user with this `name`, if there is one."""
    if block := PACKAGE_BLOCKS.get(name):
        return BlockSpec(block, count_channel_arguments(block))
    return CUSTOM_BLOCKS.get(name)


def is_builtin_module(name: str) -> bool:
    """Whether `name` is a layer of this package, of Ultralytics or, with the prefix "nn.", of PyTorch."""
    module = getattr(nn, name[3:], None) if name.startswith("nn.") else getattr(tasks, name, None)
    is_layer = isinstance(module, type) and module.__module__.startswith(("torch.nn.", "ultralytics.nn.modules."))
    return name in PACKAGE_BLOCKS or (is_layer and issubclass(module, nn.Module))  # type: ignore[arg-type]


def parse_layers(architecture: dict[str, Any], ch: int, verbose: bool = True) -> tuple[nn.Sequential, list[int]]:
    """Build the layers of a model YAML file. The arguments and the result are those of Ultralytics' `parse_model`.

    An `Index` layer that selects the features is inserted after each DGA, and the rows' sources are renumbered.
    """
    if not any(get_block_spec(row[2]) for row in architecture["backbone"] + architecture["head"]):
        return parse_model(architecture, ch, verbose)
    layers, saved_indices = build_layers(architecture, ch)
    if verbose:
        for layer in layers:
            LOGGER.info(f"{layer.i:>3}{layer.f!s:>20}{layer.np:>13}  {layer.type}")
    return layers, saved_indices


def build_layers(architecture: dict[str, Any], in_channels: int) -> tuple[nn.Sequential, list[int]]:
    """As `parse_layers`, for any file. Its `activation` is parsed, where Ultralytics would pass it to `eval`."""
    activation = parse_activation(architecture.get("activation"))
    multiples = _get_multiples(architecture)
    rows, block_rows = _substitute_placeholders(architecture["backbone"] + architecture["head"])
    placeholders = copy.deepcopy(architecture | {"backbone": rows, "head": [], "activation": None})
    layers, saved_indices = parse_model(placeholders, in_channels, verbose=False)
    for index, (row_index, repeats, name, arguments) in block_rows.items():
        try:
            block: Any = _build_block(name, layers[index], repeats, arguments, multiples)
        except (TypeError, ValueError, KeyError, AssertionError) as error:
            raise ReproError(f"layer {row_index} ({name}, {arguments}): {error}") from error
        block.i, block.f, block.type = index, layers[index].f, name
        block.np = sum(parameter.numel() for parameter in block.parameters())
        layers[index] = block
    if activation:
        set_activation(layers, activation)
    return layers, saved_indices


def parse_activation(text: str | None) -> nn.Module | None:
    """Build an activation from text such as "nn.LeakyReLU(0.1)", without executing the text."""
    if not text:
        return None
    match = re.fullmatch(r"(?:torch\.)?nn\.(\w+)(\(.*\))", text.strip())
    with contextlib.suppress(SyntaxError, ValueError, TypeError):
        if match and match[1] in nn.modules.activation.__all__:
            call: Any = ast.parse(f"f{match[2]}", mode="eval").body
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
                keywords = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
                return getattr(nn, match[1])(*map(ast.literal_eval, call.args), **keywords)
    raise ReproError(f"activation must be one of torch.nn's with literal arguments, such as nn.ReLU(), not {text!r}.")


def set_activation(network: nn.Module, activation: nn.Module) -> None:
    """Replace the default activation of each `Conv` in `network`."""
    for module in list(network.modules()):
        if getattr(module, "act", None) is Conv.default_act:
            module.act = activation


def _get_multiples(architecture: Mapping[str, Any]) -> tuple[float, float, float]:
    """Return the depth multiple, the width multiple and the maximum channels before scaling."""
    if scales := architecture.get("scales"):
        return scales[architecture.get("scale") or next(iter(scales))]
    return architecture.get("depth_multiple", 1.0), architecture.get("width_multiple", 1.0), math.inf


def _substitute_placeholders(rows: list[Any]) -> tuple[list[Any], dict[int, tuple[int, int, str, list[Any]]]]:
    """Return rows that Ultralytics can parse, and the row index, repeats, name and arguments of each placeholder."""
    new_rows: list[Any] = []
    output_indices: list[int] = []  # of each of `rows`, in `new_rows`
    block_rows = {}
    for row_index, (sources, repeats, name, arguments) in enumerate(rows):
        renumbered = []
        for source in sources if isinstance(sources, list) else [sources]:
            if source != -1 and not -row_index <= source < row_index:
                raise ReproError(f"layer {row_index} ({name}) reads layer {source}, which does not precede it.")
            renumbered.append(-1 if source == -1 else output_indices[source])
        if not (spec := get_block_spec(name)):
            new_rows.append([renumbered if isinstance(sources, list) else renumbered[0], repeats, name, arguments])
        elif len(renumbered) > 1:
            raise ReproError(f"layer {row_index} ({name}) takes one input. Join {sources} with Concat first.")
        elif spec.channel_arguments == 2 and not (arguments and type(arguments[0]) is int and arguments[0] > 0):
            raise ReproError(f"layer {row_index} ({name}) needs its output channels as the first argument.")
        else:
            block_rows[len(new_rows)] = row_index, repeats, name, arguments
            placeholder = ["Conv", arguments[:1]] if spec.channel_arguments == 2 else ["nn.BatchNorm2d", []]
            new_rows.append([renumbered[0], 1, *placeholder])
            if issubclass(spec.block, blocks.DGA):
                if repeats > 1:
                    raise ReproError(f"layer {row_index} ({name}) cannot be repeated. Write one row for each.")
                new_rows.append([-1, 1, "nn.Identity", []])
                block_rows[len(new_rows) - 1] = row_index, 1, "Index", []
        output_indices.append(len(new_rows) - 1)
    return new_rows, block_rows


def _build_block(
    name: str, placeholder: Any, repeats: int, arguments: list[Any], multiples: tuple[float, float, float]
) -> nn.Module:
    if not (spec := get_block_spec(name)):
        return tasks.Index(0)
    depth, width, max_channels = multiples
    repeats = max(round(repeats * depth), 1) if repeats > 1 else 1
    arguments = list(map(_parse_literal, arguments))
    if spec.channel_arguments == 2:
        channels, arguments = [placeholder.conv.in_channels, placeholder.conv.out_channels], arguments[1:]
        if list(inspect.signature(spec.block).parameters)[2:3] == ["n"]:  # as in Ultralytics' C2f
            return spec.block(*channels, repeats, *arguments)
    else:
        channels = [placeholder.num_features] * spec.channel_arguments
        if channels and arguments:
            stated, *arguments = arguments
            if type(stated) is not int or channels[0] not in (stated, scale_channels(min(stated, max_channels), width)):
                raise ValueError(f"the first argument, if any, must be the input's channels, here {channels[0]}")
    later_channels = channels[-1:] * len(channels)
    copies = [spec.block(*(later_channels if index else channels), *arguments) for index in range(repeats)]
    return nn.Sequential(*copies) if repeats > 1 else copies[0]


def _parse_literal(argument: Any) -> Any:
    """Convert text such as "None" or "1e-4", which YAML leaves as text, as Ultralytics does."""
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(argument) if isinstance(argument, str) else argument
    return argument

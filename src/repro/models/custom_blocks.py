"""The registry of users' own blocks. It does not import PyTorch, because planning a sweep reads it."""

import hashlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import cloudpickle

from repro.errors import ReproError

REGISTRATION_HINT = "Register a block of your own first: repro.register_block, or `repro --blocks FILE.py COMMAND`."
_INPUT_CHANNELS_NAME = re.compile(r"c|c1|c_?in|in[cp]|in_.*|ch|dim|.*channels?")
_OUTPUT_CHANNELS_NAME = re.compile(r"c2|c_?out|ou[cp]|out_?(ch|dim|planes|features).*")
_VERSIONED_PACKAGES = ("builtins", "repro", "torch", "torchvision", "ultralytics")


class BlockSpec(NamedTuple):
    """A block that a model YAML file can name."""

    block: type
    channel_arguments: int  # how many of the constructor's first arguments are channel counts: 0, 1 or 2
    code_digest: str = ""  # computed at registration, because a worker process may not have the source


CUSTOM_BLOCKS: dict[str, BlockSpec] = {}


def register_block[Block: type](block: Block, name: str | None = None, channel_arguments: int | None = None) -> Block:
    """Let model YAML files and DGF-YOLO's `attention` option name `block`. It also works as a class decorator.

    Registering a name again replaces its block, so a notebook cell can be edited and run again.

    Args:
        block: An `nn.Module` class that maps one (B, C, H, W) feature map to another.
        name: The default is the name of the class.
        channel_arguments: 2 for a constructor `(in_channels, out_channels, ...)`, 1 for `(channels, ...)`, and 0 if it
            takes no channel count. By default it is inferred from the names of the parameters.

    Returns:
        `block`.
    """
    from torch import nn

    from repro.models.dgf import ATTENTION
    from repro.models.yaml_layers import is_builtin_module

    if not (isinstance(block, type) and issubclass(block, nn.Module)):
        raise ReproError(f"register_block takes a subclass of torch.nn.Module, not {block!r}.")
    name = block.__name__ if name is None else name
    if not (isinstance(name, str) and name.isidentifier()):
        raise ReproError(f"A block's name must be a Python identifier, not {name!r}.")
    if is_builtin_module(name) or name in ATTENTION:
        raise ReproError(f"{name} is the name of a built-in block. Pass another: register_block(block, name=...).")
    if channel_arguments not in (None, 0, 1, 2):
        raise ReproError(f"channel_arguments must be 0, 1 or 2, not {channel_arguments!r}.")
    if channel_arguments is None:
        channel_arguments = count_channel_arguments(block)
    code = "\n".join(_iterate_code(block, set()))
    CUSTOM_BLOCKS[name] = BlockSpec(block, channel_arguments, hashlib.sha256(code.encode()).hexdigest()[:16])
    return block


def count_channel_arguments(block: type) -> int:
    """Infer `BlockSpec.channel_arguments` from the constructor of `block`."""
    parameters = inspect.signature(block).parameters.values()
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    if len(positional) > 1 and _OUTPUT_CHANNELS_NAME.fullmatch(positional[1].name):
        return 2
    return sum(each.default is each.empty or bool(_INPUT_CHANNELS_NAME.fullmatch(each.name)) for each in positional[:1])


def list_code_digests(options: Mapping[str, Any]) -> list[str]:
    """Return a digest of the code of each registered block that the builder `options` name, for a run's key."""
    architecture = options.get("architecture") or {}
    rows = (*architecture.get("backbone", ()), *architecture.get("head", ()))
    names = [options.get("attention"), *(row[2] for row in rows)]
    return [spec.code_digest for name, spec in sorted(CUSTOM_BLOCKS.items()) if name in names]


def _iterate_code(value: Any, visited: set[object]) -> Iterator[str]:
    """Yield the code of a user's class or function, and that of the classes, functions and constants that it names."""
    if isinstance(value, property):
        value = value.fget
    if isinstance(value, staticmethod | classmethod):
        value = value.__func__
    if isinstance(value, FunctionType):
        value = inspect.unwrap(value)
    # A class is identified by name, because a cell that is run again still has its previous version as a global.
    identity = (value.__module__, value.__qualname__) if isinstance(value, type) else id(value)
    if isinstance(value, int | float | str):
        yield repr(value)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _iterate_code(item, visited)
    elif isinstance(value, type | FunctionType) and identity not in visited:
        visited.add(identity)
        if str(value.__module__).partition(".")[0] in _VERSIONED_PACKAGES:
            yield value.__qualname__
        elif isinstance(value, type):
            members = [item for name, item in vars(value).items() if callable(item) or not name.startswith("__")]
            yield from _iterate_code([*value.__bases__, *members], visited)
        else:
            yield from _describe_function(value, visited)


def _describe_function(function: FunctionType, visited: set[object]) -> Iterator[str]:
    codes = [function.__code__]
    for code in codes:
        codes.extend(constant for constant in code.co_consts if isinstance(constant, CodeType))
    try:
        yield inspect.getsource(function)
    except OSError:  # code from `exec` has only its bytecode, which depends on the Python version
        for code in codes:
            yield repr((code.co_code, code.co_names))
            yield from _iterate_code(code.co_consts, visited)
    referenced = [function.__globals__.get(name) for code in codes for name in code.co_names]
    yield from _iterate_code([function.__defaults__, *referenced], visited)


def import_block_file(path: Path) -> None:
    """Run the Python file `path`, which must call `register_block`."""
    spec = importlib.util.spec_from_file_location(f"repro_blocks_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise ReproError(f"{path} is not a Python file.")
    module, previous_blocks = importlib.util.module_from_spec(spec), dict(CUSTOM_BLOCKS)
    sys.modules[spec.name] = module
    sys.path.append(str(path.absolute().parent))  # so that it can import the files beside it, as a script can
    spec.loader.exec_module(module)
    cloudpickle.register_pickle_by_value(module)  # a worker process cannot import it by name
    if previous_blocks == CUSTOM_BLOCKS:
        raise ReproError(f"{path} registers no block. Decorate its classes with @repro.register_block.")


class BlockCarrier:
    """Unpickling an instance registers the blocks of the process that pickled it, even those of a notebook cell.

    It is a field of each task that is sent to a worker process. Checkpoints never hold one.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_blocks, (cloudpickle.dumps(CUSTOM_BLOCKS),)


def _restore_blocks(pickled_blocks: bytes) -> BlockCarrier:
    CUSTOM_BLOCKS.update(cloudpickle.loads(pickled_blocks))
    return BlockCarrier()

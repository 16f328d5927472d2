"""The dataflow graph of a module, traced from a forward pass."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from ultralytics.nn.modules import Conv

_OPERATION_LABELS = {
    "add": "Add",
    "mul": "Multiply",
    "cat": "Concatenate",
    "sigmoid": "Sigmoid",
    "softmax": "Softmax",
    "mean": "Average",
    "max": "Maximum",
}


class Step(NamedTuple):
    label: str
    shape: tuple[int, ...]  # of its output, without the batch
    sources: tuple[int, ...]  # indices of earlier steps
    has_parameters: bool = False


def describe_module(module: Any) -> str:
    conv = module.conv if isinstance(module, Conv) else module
    if isinstance(conv, nn.Conv1d | nn.Conv2d):
        conv_type = "Depthwise" if conv.groups > 1 else "Conv"
        kernel_size = "\N{MULTIPLICATION SIGN}".join(map(str, conv.kernel_size))
        return f"{conv_type} {kernel_size}" + f", dilation {conv.dilation[0]}" * (conv.dilation[0] > 1)
    if isinstance(module, nn.Sequential) and isinstance(module[0], nn.Linear):
        return "MLP"
    shifted = any(getattr(getattr(module, "attn", None), "shift_size", ()))
    return type(module).__name__ + ", shifted" * shifted


class _Recorder(TorchFunctionMode):
    """Records one `Step` per operation, except reshaping, indexing and the operations inside a unit."""

    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self.steps = [Step("Input", tuple(example.shape[1:]), ())]
        self.producers = {id(example): (0, example)}  # the reference prevents reuse of the id
        self.depth = 0

    def record_step(self, label: str | None, inputs: Any, output: Any, has_parameters: bool = False) -> None:
        sources = tuple(
            dict.fromkeys(self.producers[id(t)][0] for t in _iterate_tensors(inputs) if id(t) in self.producers)
        )
        if not (sources and (outputs := list(_iterate_tensors(output)))):
            return
        if label:
            self.steps.append(Step(label, tuple(outputs[0].size()[1:]), sources, has_parameters))
        self.producers |= {id(result): (len(self.steps) - 1 if label else sources[0], result) for result in outputs}

    def enter_unit(self, *_: Any) -> None:
        self.depth += 1

    def leave_unit(self, module: nn.Module, inputs: Any, output: Any) -> None:
        if self.depth == 1:
            self.record_step(describe_module(module), inputs, output, has_parameters=True)
        self.depth -= 1

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        if not self.depth:
            label = _OPERATION_LABELS.get(func.__name__.strip("_").replace("amax", "max").replace("radd", "add"))
            constant = next((arg for arg in args if isinstance(arg, int | float)), None) if label == "Add" else None
            self.record_step(label if constant is None else f"Add {constant}", args, output)
        return output


def _iterate_tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_tensors(item)


def trace_module(module: nn.Module, shape: tuple[int, ...], units: tuple[type, ...] = ()) -> list[Step]:
    """Trace one call on a (C, H, W) input. Convolutions, MLPs and modules of the `units` types are one step."""
    recorder = _Recorder(example := torch.zeros(1, *shape))
    with ExitStack() as hooks, torch.no_grad():
        for submodule in list(module.eval().modules())[1:]:
            if isinstance(submodule, (Conv, nn.Conv1d, nn.Conv2d, *units)) or describe_module(submodule) == "MLP":
                hooks.enter_context(submodule.register_forward_pre_hook(recorder.enter_unit))
                hooks.enter_context(submodule.register_forward_hook(recorder.leave_unit))
        with recorder:
            module(example)
    return recorder.steps

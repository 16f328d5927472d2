"""The settings that determine how a network is trained and scored. Ultralytics' names keep its meanings."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

UnitInterval = Annotated[float, Field(ge=0, le=1)]
ImageSize = Annotated[int, Field(ge=64, le=8192, multiple_of=32)]
MAX_FROZEN_LAYERS = 1000


def define_sparse_field(default: Any) -> Any:
    """Return a field that `model_dump` omits at its default.

    Every new field needs this: a snapshot resumes only if the hash of its dumped recipe is unchanged.
    """
    return Field(default, exclude_if=lambda value: value == default)


class InputSettings(BaseModel):
    """A run's key leaves out settings at their defaults, so a default must never change."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    imgsz: ImageSize = 640  # the long side of a whole image
    batch: PositiveInt = 16  # the inputs in one step, over all devices
    epochs: PositiveInt = 100  # the length of the run
    epoch_steps: PositiveInt | None = None  # None makes an epoch one pass over the images

    mosaic: UnitInterval = 1.0  # the probability of combining four images
    close_mosaic: NonNegativeInt = 10  # the last epochs, without mosaic and mixup
    scale: Annotated[float, Field(ge=0, lt=1)] = 0.5  # the largest relative scale jitter
    translate: UnitInterval = 0.1  # the largest shift, as a fraction of the input
    hsv_h: UnitInterval = 0.015  # the largest hue shift, as a fraction of a turn
    hsv_s: UnitInterval = 0.7  # the largest relative change of saturation
    hsv_v: UnitInterval = 0.4  # the largest relative change of brightness
    fliplr: UnitInterval = 0.5  # the probability of a horizontal flip
    flipud: UnitInterval = define_sparse_field(0.0)  # the probability of a vertical flip
    degrees: Annotated[float, Field(ge=0, le=360)] = define_sparse_field(0.0)  # the largest rotation
    shear: Annotated[float, Field(ge=0, le=180)] = define_sparse_field(0.0)  # the largest shear, in degrees
    perspective: UnitInterval = define_sparse_field(0.0)  # the largest perspective coefficient, typically up to 0.001
    mixup: UnitInterval = define_sparse_field(0.0)  # the probability of blending an input with a second one
    multi_scale: UnitInterval = define_sparse_field(0.0)  # each batch is resized by up to this fraction of its size
    min_side: NonNegativeFloat = 0.0  # boxes no wider or taller than this are dropped; Ultralytics uses 2

    crop: ImageSize | None = None  # train on inputs of this side, cut from the images, instead of mosaics
    patches: PositiveInt = 1  # a crop is a square of this many patches a side, each from its own image
    near: UnitInterval = 0.9  # the fraction of patches that are cut around an object
    sliced: bool = False  # add tiles of `imgsz` source pixels, overlapping by 20 %, to the whole images

    @property
    def input_size(self) -> int:
        """The side of a training input."""
        return self.crop or self.imgsz

    @model_validator(mode="after")
    def _validate_patches(self) -> Self:
        if self.crop and self.crop % self.patches:
            raise ValueError(f"crop={self.crop} does not divide into patches={self.patches}")
        return self


class Recipe(InputSettings):
    """`train` resolves `optimizer="auto"` and `batch=-1` first, so a recipe holds the values that a run used."""

    optimizer: Literal["SGD", "Adam", "AdamW", "Muon", "MuSGD"] = "SGD"  # `train` also takes "auto"
    muon_limit: PositiveInt | None = None  # Muon leaves matrices with more weights than this to AdamW
    lr0: PositiveFloat = 0.01  # the learning rate after warm-up
    lrf: UnitInterval = 0.01  # the final learning rate, as a fraction of `lr0`
    cos_lr: bool = False  # decay the learning rate along a cosine instead of a line
    momentum: UnitInterval = 0.937  # SGD's momentum, or Adam's beta1
    weight_decay: NonNegativeFloat = 5e-4  # for updates of `nbs` inputs
    nbs: PositiveInt = 64  # gradients accumulate until a step has seen this many inputs
    warmup_epochs: NonNegativeFloat = 3.0  # the length of the warm-up
    warmup_momentum: UnitInterval = 0.8  # the momentum at its start
    warmup_bias_lr: NonNegativeFloat = 0.1  # the biases' learning rate at its start
    amp: bool | Literal["bf16", "fp16", "fp32"] = define_sparse_field(True)  # True selects by hardware support
    freeze: tuple[str, ...] = define_sparse_field(())  # layer indices, or module names such as "23.cv2"

    enlarge: NonNegativeFloat = 0.0  # the task-aligned assigner widens shorter sides to this many pixels
    iou_power: PositiveFloat = 6.0  # the power of IoU in that assigner's score
    cls: PositiveFloat = 0.5  # the weight of the anchor-free class loss
    box: NonNegativeFloat = define_sparse_field(7.5)  # the weight of the anchor-free box loss
    dfl: NonNegativeFloat = define_sparse_field(1.5)  # the weight of the anchor-free edge distance loss
    small_boxes: bool = False  # the anchor-free head starts by predicting small boxes
    shallow: bool = False  # the deep branches of ELAN and Swin blocks are zero-initialized
    pooled: bool = False  # the anchor-based loss averages box and class over all levels at once

    select: Literal["best", "last"] = "best"  # the best epoch on val, or the last without scoring val
    val: bool | None = define_sparse_field(None)  # score val after each epoch; None does if another setting needs it
    patience: NonNegativeInt = define_sparse_field(0)  # stop after this many epochs without a higher AP; 0 never does
    time: Annotated[float, Field(gt=0, le=1e5)] | None = define_sparse_field(None)  # hours; overrides `epochs`
    conf: UnitInterval = 0.001  # the lowest score that validation keeps
    iou: UnitInterval = 0.7  # the IoU threshold of NMS
    max_det: PositiveInt = 300  # the most detections per image in validation

    @property
    def accumulation_steps(self) -> int:
        """The micro-batches in one optimizer update, after warm-up."""
        return max(round(self.nbs / self.batch), 1)

    @property
    def validates_each_epoch(self) -> bool:
        """Whether the val split is scored after each epoch."""
        return self.select == "best" or bool(self.patience) if self.val is None else self.val

    @field_validator("freeze", mode="before")
    @classmethod
    def _expand_freeze(cls, value: Any) -> Any:
        """Accept Ultralytics' forms: None, a count of leading layers, or a list of indices and module names."""
        if value is None or type(value) is int:
            if not 0 <= (value or 0) <= MAX_FROZEN_LAYERS:
                raise ValueError(f"expected a layer count from 0 to {MAX_FROZEN_LAYERS}")
            value = list(range(value or 0))
        if isinstance(value, str):
            value = value.split(",")
        if not isinstance(value, Sequence):
            raise ValueError("expected a layer count, or a list of layer indices or module names")
        return tuple(str(item).strip() for item in value)

    @model_validator(mode="after")
    def _validate_selection(self) -> Self:
        if self.val is False and self.select == "best":
            raise ValueError("select=best scores val after each epoch, so it needs val=True")
        return self

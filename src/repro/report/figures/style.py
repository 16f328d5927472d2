"""What every figure shares. The palette is Okabe and Ito's, which is safe for color-blind readers."""

from dataclasses import dataclass
from io import BytesIO
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLACK, BLUE, ORANGE, GREEN, RED, SKY, PINK, GRAY = COLORS = (
    "#000000",
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#56B4E9",
    "#CC79A7",
    "#999999",
)
YELLOW = "#F0E442"


@dataclass(frozen=True)
class Chart:
    """A figure with alternative text. It renders as PNG, or as JPEG if it `has_dataset_image`."""

    figure: Figure
    description: str
    has_dataset_image: bool = False

    def __repr__(self) -> str:
        return self.description

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, bytes], dict[str, Any]]:
        buffer = BytesIO()
        if self.has_dataset_image:
            mime_type = "image/jpeg"
            self.figure.savefig(buffer, format="jpeg", dpi=150, pil_kwargs={"quality": 88})
        else:
            mime_type = "image/png"
            self.figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
        return {mime_type: buffer.getvalue()}, {mime_type: {"alt": self.description}}


def create_axes(width: float = 7, height: float = 3.6) -> tuple[Figure, Axes]:
    """Return a figure of `width` x `height` inches with one set of axes."""
    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes

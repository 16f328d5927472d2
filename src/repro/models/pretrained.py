"""The trained weights that come with the package."""

from pathlib import Path

WEIGHTS_DIRECTORY = Path(__file__).with_name("trained")
DEFAULT_WEIGHTS = "kestrel-visdrone"
LICENSE_TERMS = "Trained on VisDrone (AISKYEYE, Tianjin University), which is for academic, non-commercial use."


def list_pretrained_weights() -> dict[str, Path]:
    return {file.stem: file for file in sorted(WEIGHTS_DIRECTORY.glob("*.safetensors"))}

import shutil
import tarfile

import pytest

from repro.data import generate_scenes


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    root = tmp_path_factory.mktemp("generated")
    generate_scenes(root)
    return root


@pytest.fixture
def val_copy(generated, tmp_path):
    """A VisDrone val directory that a test may change, alone under its parent."""
    return shutil.copytree(generated / "VisDrone/VisDrone2019-DET-val", tmp_path / "data/VisDrone2019-DET-val")


@pytest.fixture(scope="session")
def real_labels(real_data, tmp_path_factory):
    """All of VisDrone's and UAVDT's labels, without images."""
    root = tmp_path_factory.mktemp("labels")
    for name in ("visdrone-all-annotations.tar.xz", "uavdt-annotations.tar.xz"):
        if not (real_data / name).exists():
            pytest.skip(f"there is no {name}")
        with tarfile.open(real_data / name) as archive:
            archive.extractall(root, filter="data")
    return root

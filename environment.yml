# From the checkout: conda env create -f environment.yml. The dependencies are pyproject.toml's.
name: repro
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - libgl # for the OpenCV build that Ultralytics asks for; leave it out on macOS and Windows
  - libglib
  - pip:
      - --constraint constraints.txt
      - --editable .[book]

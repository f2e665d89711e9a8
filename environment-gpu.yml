# Trains and uses surrogates on an NVIDIA GPU. It has no FEniCSx: simulate elsewhere.
# `make env-gpu` builds this in .conda/gpu.
name: oedtoolkit-gpu
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12.13
  - pip=26.2.1
  - numpy=2.5.4
  - scipy=1.18.1
  - cattrs=26.1.0
  - h5py=3.16.0=nompi_*
  - safetensors=0.8.0
  - scikit-learn=1.9.1
  - pytest=9.1.1
  # PyPI's build for Linux brings its own CUDA libraries.
  - pip: [torch==2.13.0]

# Trains and uses surrogates on an NVIDIA GPU. It has no FEniCSx: simulate elsewhere.
# `make env-gpu` builds this in .conda/gpu.
name: oedtoolkit-gpu
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12.13=hd63d673_0_cpython
  - pip=26.2.1=pyh8b19718_0
  - numpy=2.5.4=py312he827f4e_0
  - scipy=1.18.1=py312h106c528_1
  - cattrs=26.1.0=pyhcf101f3_1
  - h5py=3.16.0=nompi_py312hfaa9938_105
  - safetensors=0.8.0=py312hc767a74_1
  - scikit-learn=1.9.1=np2py312h91ec553_1
  - pytest=9.1.1=pyhc364b38_2
  # PyPI's build for Linux brings its own CUDA libraries.
  - pip: [torch==2.13.0]

# `make env` builds this in .conda/default. It names no builds, since each belongs to one platform.
name: oedtoolkit
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12.13
  - pip=26.2.1
  - numpy=2.5.4
  - scipy=1.18.1
  - arviz-base=1.3.0
  - arviz-stats-core=1.3.2
  - cattrs=26.1.0
  - ftfy=6.3.1
  - h5py=3.16.0=nompi_*
  - jinja2=3.1.6
  - lazy-loader=0.6
  - matplotlib-base=3.11.2
  - meshio=5.3.5
  - netcdf4=1.7.4=nompi_*
  - openpyxl=3.1.5
  - psutil=7.2.2
  - pyogrio=0.13.0
  - pyproj=3.8.0
  - rasterio=1.5.2
  - rich=15.0.0
  # GDAL needs it. Unpinned, an old one may be chosen, which overwrites the library that Python uses.
  - sqlite=3.53.4
  - threadpoolctl=3.7.0
  - typer=0.27.3
  # The adjoint engine
  - c-compiler=2.0.0
  - fenics-dolfinx=0.11.0
  - mpi4py=4.1.2
  - mpich=5.0.1
  - petsc=3.25.4=real_*
  - petsc4py=3.25.4
  - slepc=3.25.1=real_*
  - slepc4py=3.25.1
  # The surrogate
  - pytorch-cpu=2.13.0
  - bayesian-optimization=3.2.0
  - safetensors=0.8.0
  - scikit-learn=1.9.1
  # Development
  - mypy=1.20.0
  - pytest=9.1.1
  - pytest-xdist=3.8.0
  - ruff=0.16.9

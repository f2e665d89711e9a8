# `make env` builds this in .conda/default. The builds are those for linux-64.
name: oedtoolkit
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12.13=hd63d673_0_cpython
  - pip=26.2.1=pyh8b19718_0
  - numpy=2.5.4=py312he827f4e_0
  - scipy=1.18.1=py312h106c528_1
  - arviz-base=1.3.0=pyhd8ed1ab_0
  - arviz-stats-core=1.3.2=pyhc364b38_0
  - cattrs=26.1.0=pyhcf101f3_1
  - ftfy=6.3.1=pyhd8ed1ab_1
  - h5py=3.16.0=nompi_py312hfaa9938_105
  - jinja2=3.1.6=pyhcf101f3_1
  - lazy-loader=0.6=pyhd8ed1ab_0
  - matplotlib-base=3.11.2=py312hfe9aac7_1
  - meshio=5.3.5=pyhd8ed1ab_0
  - netcdf4=1.7.4=nompi_py311hf191b24_111
  - openpyxl=3.1.5=py312hafd94c1_4
  - pyogrio=0.13.0=py312h207979d_1
  - pyproj=3.8.0=py312h70537c2_2
  - rasterio=1.5.2=py312h80aa65b_2
  - rich=15.0.0=pyhcf101f3_0
  # GDAL needs it. Unpinned, an old one may be chosen, which overwrites the library that Python uses.
  - sqlite=3.53.4=h6e79ffa_102
  - threadpoolctl=3.7.0=pyhc455866_0
  - typer=0.27.3=pyh5ded981_0
  # The adjoint engine
  - c-compiler=2.0.0=ha29393d_0
  - fenics-dolfinx=0.11.0=py312h347f9e7_101
  - mpi4py=4.1.2=py312h5ecf655_101
  - mpich=5.0.1=h6f9170e_1
  - petsc=3.25.4=real_hb2b1a98_0
  - petsc4py=3.25.4=np2py310hadd0434_0
  - slepc=3.25.1=real_h2a2c1a1_0
  - slepc4py=3.25.1=np2py310hd586191_0
  # The surrogate
  - pytorch-cpu=2.13.0=cpu_mkl_hd61e0f4_102
  - bayesian-optimization=3.2.0=pyhd8ed1ab_0
  - safetensors=0.8.0=py312hc767a74_1
  - scikit-learn=1.9.1=np2py312h91ec553_1
  # Development
  - mypy=1.20.0=py312h4c3975b_0
  - pytest=9.1.1=pyhc364b38_2
  - pytest-xdist=3.8.0=pyhd8ed1ab_0
  - ruff=0.16.9=hbcb56a7_0

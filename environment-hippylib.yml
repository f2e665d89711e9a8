# hIPPYlib, for the benchmarks and the live cross-check. It runs only as a subprocess.
name: oedtoolkit-hippylib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12.15
  - fenics=2019.1.0
  - petsc=3.23.5=real_*
  - mpich=4.3.2
  - mpi4py=4.1.2
  - numpy=2.5.4
  - scipy=1.18.1
  - matplotlib-base=3.11.2
  # FEniCS 2019.1 imports pkg_resources, which later versions drop.
  - setuptools=79.0.1
  - pip
  - pip:
      # Everything it needs is listed above, so pip adds nothing else.
      - hippylib==3.2.0

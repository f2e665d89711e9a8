# hIPPYlib, for the benchmarks and the live cross-check. It runs only as a subprocess.
name: oedtoolkit-hippylib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12.15=h5f976f7_2_cpython
  - fenics=2019.1.0=h3fe2952_58
  - petsc=3.23.5=real_h8d34a51_2
  - mpich=4.3.2=h79b1c89_101
  - mpi4py=4.1.2=py312h5ecf655_101
  - numpy=2.5.4=py312he827f4e_0
  - scipy=1.18.1=py312h106c528_1
  - matplotlib-base=3.11.2=py312hfe9aac7_1
  # FEniCS 2019.1 imports pkg_resources, which later versions drop.
  - setuptools=79.0.1=pyhff2d567_0
  - pip
  - pip:
      # Everything it needs is listed above, so pip adds nothing else.
      - hippylib==3.2.0

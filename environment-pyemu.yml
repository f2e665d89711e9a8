# pyEMU, for benchmarks/data_worth.py. It needs an older NumPy, so it runs only as a subprocess.
name: oedtoolkit-pyemu
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12.15
  - pip
  - pip:
      - pyemu==1.7.0
      - numpy==2.3.1
      - pandas==2.3.3

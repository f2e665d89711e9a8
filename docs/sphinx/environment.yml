# `make docs` builds this in .conda/docs. The source is read and not imported, so it needs no FEniCSx.
name: oedtoolkit-docs
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - furo=2024.8.6
  - griffelib=2.0.0
  - katex=0.16.9
  - myst-parser=5.0.0
  - sphinx=8.2.3

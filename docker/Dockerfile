# Build from the checkout's root. docs/clusters.md has the commands.
ARG BASE=debian:12-slim

FROM ${BASE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends make python3 python3-pip
WORKDIR /source
COPY Makefile environment.yml environment-gpu.yml ./
COPY .ci/install_micromamba.py .ci/
# environment-gpu.yml gives an image that trains on an NVIDIA GPU, and has no FEniCSx.
ARG ENVIRONMENT=environment.yml
RUN make .conda/bootstrap/bin/micromamba \
    && .conda/bootstrap/bin/micromamba env create --yes --quiet --prefix /opt/oed --file "${ENVIRONMENT}"
COPY pyproject.toml README.md ./
COPY oedtoolkit oedtoolkit
# Whatever pip has to add takes the version that environment.yml pins.
RUN sed -nE 's/-base=/=/; s/^  - ([a-z0-9-]+)=([^=]+).*/\1==\2/p' environment.yml > pins.txt \
    && /opt/oed/bin/python -m pip install --no-cache-dir --quiet --constraint pins.txt .

FROM ${BASE}
COPY --from=build /opt/oed /opt/oed
RUN useradd --create-home --uid 1000 oed && install --directory --owner oed --group oed /data
ENV PATH=/opt/oed/bin:${PATH}
# Apptainer passes on the user's home, and each variable that the image does not set. The host's
# Python packages, PETSc and compiler must not take the place of the image's.
ENV PYTHONNOUSERSITE=1 PYTHONHOME= PYTHONPATH= \
    PETSC_DIR=/opt/oed SLEPC_DIR=/opt/oed PETSC_ARCH= \
    CC=/opt/oed/bin/cc LDSHARED="/opt/oed/bin/cc -shared" CFLAGS=-O2 CPPFLAGS= LDFLAGS= \
    CPATH= C_INCLUDE_PATH= LIBRARY_PATH=
# Inside a Slurm job, mpirun would call srun, which the image lacks.
ENV HYDRA_LAUNCHER=fork HYDRA_RMK=user
USER 1000:1000
WORKDIR /data
CMD ["oed", "--help"]

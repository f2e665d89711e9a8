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
RUN sed -nE 's/-base=/=/; s/^  - ([a-z0-9-]+)=([^=]+)=.*/\1==\2/p' environment.yml > pins.txt \
    && /opt/oed/bin/python -m pip install --no-cache-dir --quiet --constraint pins.txt .

FROM ${BASE}
COPY --from=build /opt/oed /opt/oed
RUN useradd --create-home --uid 1000 oed && install --directory --owner oed --group oed /data
# Apptainer mounts the user's home, whose Python packages must not shadow the image's.
ENV PATH=/opt/oed/bin:${PATH} PYTHONNOUSERSITE=1
USER 1000:1000
WORKDIR /data
CMD ["oed", "--help"]

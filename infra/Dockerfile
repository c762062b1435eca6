# One image for every role. From the repository's root:
#
#   docker build -f infra/Dockerfile -t nextword .
#   docker run nextword dask worker tcp://SCHEDULER:8786       a worker
#   docker run --gpus all nextword nextword train ...          a trainer
#   docker run -p 127.0.0.1:8000:8000 -e NEXTWORD_API_KEY \
#       nextword nextword serve MODEL --host 0.0.0.0           a server
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY cli cli
COPY core core
COPY pipelines pipelines
COPY serving serving
COPY training training
RUN python -m venv /opt/nextword \
    && /opt/nextword/bin/pip install --no-cache-dir --constraint constraints.txt '.[dask]'

# Triton compiles a small C module when it first uses a GPU.
FROM python:3.11-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home nextword \
    && install --directory --owner nextword /data
COPY --from=build /opt/nextword /opt/nextword
# GKE mounts the GPU's driver under /usr/local/nvidia. Without these paths torch would see no GPU.
ENV PATH=/opt/nextword/bin:/usr/local/nvidia/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib \
    NUMBA_CACHE_DIR=/home/nextword/.cache/numba \
    MLFLOW_DISABLE_TELEMETRY=true
USER 10001
WORKDIR /data
# Each new container would otherwise spend seconds on compiling the same kernels.
RUN python -m nextword_cli.compiling
CMD ["nextword", "--help"]

# From the root of a clone:
#   docker build -f deploy/docker/cpu.Dockerfile -t nereid .

FROM node:22-bookworm-slim AS base
RUN --mount=type=bind,source=deploy/docker,target=/src/deploy/docker --mount=type=tmpfs,target=/var/lib/apt/lists \
    /src/deploy/docker/install-system.sh
ENV PATH=/opt/nereid/bin:/opt/nereid/python/bin:$PATH
ENV NEREID_CACHE_DIR=/var/cache/nereid

FROM base AS build
COPY --from=rust:1.95-slim-bookworm /usr/local/rustup /usr/local/rustup
COPY --from=rust:1.95-slim-bookworm /usr/local/cargo /usr/local/cargo
ENV RUSTUP_HOME=/usr/local/rustup
ENV PATH=/usr/local/cargo/bin:$PATH
COPY deploy/docker/install-system.sh /src/deploy/docker/
RUN /src/deploy/docker/install-system.sh g++ make
COPY . /src
RUN /src/deploy/docker/install-nereid.sh
# For `nereid install`. ONNX Runtime for the CPU is always there.
ARG RUNTIMES="pytorch openvino tensorflow fil"
# PyPI's PyTorch would bring gigabytes of CUDA.
ARG PYTORCH_INDEX_URL="https://download.pytorch.org/whl/cpu"
# For Python models, beside NumPy.
ARG PYTHON_PACKAGES=""
RUN /src/deploy/docker/install-runtimes.sh

FROM base
COPY --from=build /opt/nereid /opt/nereid
# A published port does not reach a container's loopback.
ENV NEREID_HTTP_ADDRESS=0.0.0.0
USER 1000:1000
EXPOSE 8000 8001 8002
ENTRYPOINT ["tini", "--", "entrypoint"]
CMD ["nereid", "--model-repository=/models"]

# From the root of a clone:
#   docker build -f deploy/docker/gpu.Dockerfile -t nereid:gpu .
# It needs no CUDA base image: the runtimes' packages bring CUDA's libraries, and the host brings the driver.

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
ARG RUNTIMES="onnxruntime-gpu pytorch tensorrt openvino tensorflow-gpu fil"
# For a PyTorch that was built for another CUDA than PyPI's.
ARG PYTORCH_INDEX_URL=""
# For Python models, beside NumPy.
ARG PYTHON_PACKAGES=""
RUN /src/deploy/docker/install-runtimes.sh

FROM base
COPY --from=build /opt/nereid /opt/nereid
ENV NVIDIA_VISIBLE_DEVICES=all
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Where some clusters, such as GKE's, mount the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# A published port does not reach a container's loopback.
ENV NEREID_HTTP_ADDRESS=0.0.0.0
USER 1000:1000
EXPOSE 8000 8001 8002
ENTRYPOINT ["tini", "--", "entrypoint"]
CMD ["nereid", "--model-repository=/models"]

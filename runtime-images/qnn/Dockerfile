# Adds Qualcomm's QNN provider for ONNX Runtime. `make image VENDOR=qnn` then puts a runtime on top.
# Its libraries are under Qualcomm's own licence: read it before you pass the image on.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm
FROM ${BASE_IMAGE}
USER 0
# Qualcomm's libraries link to it, and the package leaves it out.
RUN python3 -c 'import ctypes; ctypes.CDLL("libatomic.so.1")' 2> /dev/null \
    || { apt-get update && apt-get install --yes --no-install-recommends libatomic1 \
        && rm -r /var/lib/apt/lists/*; }
ARG SDK_VERSION=
# The runtime brings ONNX Runtime, and the provider imports nothing else.
RUN --mount=type=secret,id=netrc,target=/root/.netrc \
    PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir --no-deps \
        "onnxruntime-qnn${SDK_VERSION:+==$SDK_VERSION}"
ENV ORT_DISABLE_TELEMETRY=1

# Real vLLM with no accelerator. Its own wheel has no kernels for a CPU, but the plugin for IBM's
# Spyre has an eager mode, which runs the real server, scheduler and prefix cache on one.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE_IMAGE}
USER 0
COPY runtime-images/install_interpreter.py /
RUN python3 -m venv /tools && /tools/bin/pip install --quiet --no-cache-dir py-rattler && \
    RATTLER_CACHE_DIR=/downloads /tools/bin/python /install_interpreter.py /opt/vllm \
        'python 3.11.*' 'pytorch ==2.13.0 cpu*' pip && \
    rm -r /tools /downloads
COPY tests/support/vllm/requirements.txt /
RUN /opt/vllm/bin/pip install --quiet --no-cache-dir --no-deps -r /requirements.txt
# Like a vendor's image, it names no user and turns off no telemetry: the pod must see to both.
ENV PATH=/opt/vllm/bin:$PATH

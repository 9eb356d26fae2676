# conda-forge's CPU build of llama.cpp's server. Build it from the repository's root.
# It holds none of our code: the sidecar comes from another image.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS conda
USER 0
COPY runtime-images/install_interpreter.py runtime-images/llama-cpp/extract.sh /
# One step, so that the whole environment, of 0.9 GB, is never written to a layer.
RUN python3 -m venv /tools && /tools/bin/pip install --quiet --no-cache-dir py-rattler && \
    RATTLER_CACHE_DIR=/downloads /tools/bin/python /install_interpreter.py /conda 'llama.cpp ==9222 cpu*' && \
    sh /extract.sh /conda /downloads /opt/llama-cpp && rm -r /tools /conda /downloads

FROM ${BASE_IMAGE}
COPY --from=conda /opt/llama-cpp /opt/llama-cpp
ENV PATH=/opt/llama-cpp/bin:$PATH
USER 65532:65532
# This fails if a library was left out.
RUN llama-server --version
ENTRYPOINT ["llama-server"]
CMD []

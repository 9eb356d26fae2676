# The built-in runtime, with ONNX Runtime. Build it from the repository's root.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS lock
USER 0
COPY runtime-images/install.sh /project/
RUN sh /project/install.sh tools
COPY pyproject.toml uv.lock /project/
RUN cd /project && sh install.sh lock --extra server --prune kopf --prune kubernetes \
    --prune websocket-client && cp install.sh /locked/

FROM ${BASE_IMAGE}
USER 0
COPY --from=lock /locked /locked
RUN sh /locked/install.sh dependencies && rm /opt/npuserve/bin/npuserve /opt/npuserve/bin/kubectl-npuserve
ENV PATH=/opt/npuserve/bin:$PATH HOME=/home/npuserve PYTHONUNBUFFERED=1 \
    HF_HUB_DISABLE_TELEMETRY=1 ORT_DISABLE_TELEMETRY=1
ENTRYPOINT []
CMD ["npuserve-runtime", "serve"]
COPY runtime-images/npuserve_runtime /opt/npuserve/src/npuserve_runtime
RUN sh /locked/install.sh code
USER 65532:65532

# The operator. The same image fetches artifacts, runs sample checks and runs the node daemons.
# Build it from the repository's root. `--target=router` builds the router instead.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS lock
USER 0
COPY runtime-images/install.sh /project/
RUN sh /project/install.sh tools
COPY pyproject.toml uv.lock /project/
RUN cd /project && sh install.sh lock --extra node && cp install.sh /locked/

FROM ${BASE_IMAGE} AS dependencies
COPY --from=lock /locked /locked
RUN sh /locked/install.sh dependencies
ENV PATH=/opt/npuserve/bin:$PATH HOME=/home/npuserve PYTHONUNBUFFERED=1 HF_HUB_DISABLE_TELEMETRY=1

FROM dependencies AS router
RUN apt-get update && apt-get install --yes --no-install-recommends haproxy \
    && rm -r /var/lib/apt/lists/*
COPY runtime-images/npuserve_runtime /opt/npuserve/src/npuserve_runtime
COPY operator/npuserve /opt/npuserve/src/npuserve
RUN sh /locked/install.sh code
USER 65532:65532
CMD ["python", "-m", "npuserve.router", "--table-file=/etc/npuserve/router/table.json"]

FROM dependencies
COPY runtime-images/npuserve_runtime /opt/npuserve/src/npuserve_runtime
COPY operator/npuserve /opt/npuserve/src/npuserve
RUN sh /locked/install.sh code
USER 65532:65532
CMD ["npuserve", "operator"]

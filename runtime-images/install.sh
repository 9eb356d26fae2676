#!/bin/sh
# The steps that every image's Dockerfile shares. builtin/Dockerfile shows their order.
# Dependencies and code are separate steps so that a change of code rebuilds one small layer.
set -eu
home=/opt/npuserve
tools=/tmp/npuserve-tools

# tools: install uv. As a step of its own, it is cached when the lock changes.
tools() {
    python3 -m venv $tools
    $tools/bin/pip install --quiet --no-cache-dir uv==0.13.15
}

# lock [UV EXPORT OPTIONS]: turn pyproject.toml and uv.lock, in the current folder, into /locked:
# hashed requirements, and npuserve's commands and version. Nothing else of either file gets there,
# so an edit that does not concern the image does not rebuild it.
lock() {
    mkdir -p /locked/bin /locked/metadata
    $tools/bin/uv export --quiet --frozen --no-cache --no-dev --no-emit-project --no-header \
        --no-annotate --python $tools/bin/python --output-file /locked/requirements.txt "$@"
    python3 - <<END
import pathlib, tomllib
project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
for name, target in project["scripts"].items():
    module, function = target.split(":")
    script = pathlib.Path("/locked/bin", name)
    script.write_text(f"#!$home/bin/python\nfrom {module} import {function}\nraise SystemExit({function}())\n")
    script.chmod(0o755)
info = pathlib.Path(f"/locked/metadata/npuserve-{project['version']}.dist-info")
info.mkdir()
(info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: npuserve\nVersion: {project['version']}\n")
END
}

# packages: install /locked/requirements.txt into the environment /opt/npuserve.
packages() {
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
        echo "The base image has no Python 3.11 or later. \`make image\` adds one." >&2
        exit 1
    }
    [ -x $home/bin/pip ] || python3 -m venv $home
    # uv is much faster, but does not read the mirror or the certificates that were set for pip.
    if ! $home/bin/pip config list | grep -qE 'index|find-links|proxy'; then
        # Mounting it from another stage would need BuildKit.
        tools
        trap 'rm -r $tools' EXIT
        $tools/bin/uv pip install --quiet --no-cache --compile-bytecode --python $home/bin/python \
            --no-deps --require-hashes -r /locked/requirements.txt && return
    fi
    $home/bin/pip install --quiet --no-cache-dir --no-deps --require-hashes -r /locked/requirements.txt
}

# dependencies: install all of /locked.
dependencies() {
    packages
    base_packages=$(python3 -c 'import site; print(site.getsitepackages())')
    our_packages=$($home/bin/python -c 'import site; print(site.getsitepackages()[0])')
    cp /locked/bin/* $home/bin/
    cp -r /locked/metadata/* "$our_packages/"
    echo $home/src > "$our_packages/npuserve.pth"
    # An SDK that the base image's Python holds stays importable, after our own packages.
    echo "import site; list(map(site.addsitedir, $base_packages))" > "$our_packages/zz-base-image.pth"
    # The root is read-only, so what is not compiled now is compiled at every start.
    python3 -m compileall -qq -x '/(test|tests|site-packages|lib2to3)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" || true
    grep -q '^[^:]*:[^:]*:65532:' /etc/passwd ||
        echo 'npuserve:x:65532:65532::/home/npuserve:/usr/sbin/nologin' >> /etc/passwd
    grep -q '^[^:]*:[^:]*:65532:' /etc/group || echo 'npuserve:x:65532:' >> /etc/group
    install -d -o 65532 -g 65532 /home/npuserve
}

# code: compile what was copied to /opt/npuserve/src.
code() {
    $home/bin/python -m compileall -q --invalidation-mode checked-hash $home/src
}

"$@"

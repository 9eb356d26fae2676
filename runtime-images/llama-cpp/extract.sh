#!/bin/sh
# extract.sh ENVIRONMENT DOWNLOADS TARGET: copies llama-server, and only the libraries that it loads.
set -eu
environment=$1 downloads=$2 target=$3
mkdir -p "$target/bin" "$target/lib" "$target/licenses"
cp "$environment/bin/llama-server" "$target/bin/"
ldd "$environment/bin/llama-server" | grep -o "$environment/[^ ]*" | xargs cp -t "$target/lib"

# MKL, which only the x86-64 build has, opens these as it runs: its layers, and the kernels for
# the processor that it finds. It ends the process if those are missing, so all processors' stay.
if [ -e "$environment/lib/libmkl_rt.so" ]; then
    for part in core gnu_thread intel_lp64 def 'mc*' 'avx*' 'vml_*'; do
        cp "$environment"/lib/libmkl_$part.so.* "$target/lib/"
    done
fi

for licenses in "$downloads"/pkgs/*/info/licenses; do
    cp -r "$licenses" "$target/licenses/$(basename "${licenses%/info/licenses}")"
done

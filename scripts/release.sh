#!/usr/bin/env bash
# Builds the program and packs it with its manual, as ferroclip-VERSION-TARGET.tar.gz with a checksum.
#
#   scripts/release.sh [FOLDER]    into target/dist by default
set -euo pipefail

root=$(realpath "$(dirname "$0")/..")
out=$(realpath -m "${1:-$root/target/dist}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$root"

# With FERROCLIP_SKIP_PTX, the program would have no kernels.
env -u FERROCLIP_SKIP_PTX cargo install --locked --no-track --path . --root "$work"
name=ferroclip-$("$work/bin/ferroclip" --version | cut -d ' ' -f 2)-$(rustc --print host-tuple)

mkdir -p "$work/$name" "$out"
mv "$work/bin/ferroclip" "$work/$name"
git ls-files -z README.md 'LICENSE-*' docs slurm/embed.sbatch | xargs -0 cp --parents -t "$work/$name"
{
    grep '^The photos' tests/fixtures/inputs/README.md
    printf '\nThe program holds one file of data. '
    cat host/model/files/tokenizer/open_clip/merges.LICENSE
    printf '\nThe program is built from these crates, under these licences:\n\n'
    cargo tree --locked --edges normal --prefix none --no-dedupe --format '{p}: {l}' | grep -vF "($root" | sort -u
} >"$work/$name/CREDITS"

tar -czf "$out/$name.tar.gz" --sort=name --owner=0 --group=0 --numeric-owner -C "$work" "$name"
(cd "$out" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$out/$name.tar.gz"

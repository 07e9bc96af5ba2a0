# The Node programs that tests call. Sourced after common.sh.

NODE_VERSION=22

new_enough_node() {
    "$1" -e "process.exit(parseInt(process.versions.node) < $NODE_VERSION ? 1 : 0)" 2>/dev/null
}

# Sets $node_bin, the folder of a Node that is new enough: the user's, or a private one.
need_node() {
    node_bin=$root/.venv-node/bin
    new_enough_node "$node_bin/node" && return
    if new_enough_node node; then
        node_bin=$(dirname "$(command -v node)") && return
    fi
    has micromamba || die "The tests need Node $NODE_VERSION or later. Install it and run this again."
    say "Downloading Node $NODE_VERSION into .venv-node"
    micromamba create --quiet --yes --prefix "$root/.venv-node" \
        --override-channels --channel conda-forge "nodejs=$NODE_VERSION" >&2 ||
        die "Could not install Node $NODE_VERSION. The cause is above."
}

# need_node_packages FOLDER: installs what its lock file says, unless that is there already.
need_node_packages() {
    cmp -s "$1/package-lock.json" "$1/node_modules/.installed" && return
    need_node
    say "Installing the Node packages of $1"
    (cd "$1" && PATH=$node_bin:$PATH npm ci --ignore-scripts --no-audit --no-fund >&2) ||
        die "Could not install the Node packages of $1. The cause is above."
    cp "$1/package-lock.json" "$1/node_modules/.installed"
}

need_mcp_conformance() {
    need_node
    need_node_packages scripts/mcp_conformance
}

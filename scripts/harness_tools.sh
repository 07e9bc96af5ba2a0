# The real harnesses that tests run. Sourced after common.sh and node_tools.sh.

need_harnesses() {
    need_node_packages scripts/harness_tools
    modules=$root/scripts/harness_tools/node_modules
    [ -e "$modules/.unpacked/done" ] && return
    # Copilot's CLI unpacks itself when it first runs, and tests share that copy.
    mkdir -p "$modules/.unpacked/home"
    env -i HOME="$modules/.unpacked/home" COPILOT_PKG_CACHE_HOME="$modules/.unpacked" \
        COPILOT_OFFLINE=true COPILOT_AUTO_UPDATE=false \
        "$modules"/@github/copilot-*/copilot --version >/dev/null ||
        die "Copilot's CLI does not run here. The cause is above."
    touch "$modules/.unpacked/done"
}

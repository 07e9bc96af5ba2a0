"""The macOS sandbox: a View, written as a profile for sandbox-exec."""

from collections.abc import Sequence

from treadle.platforms.local.sandbox.probe import SANDBOX_EXEC
from treadle.platforms.local.sandbox.process import Launch
from treadle.platforms.local.sandbox.view import View

_BASE = """\
(version 1)
(deny default)
(allow process-fork process-exec sysctl-read ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.system.logger")
  (global-name "com.apple.trustd.agent"))
(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom")
  (literal "/private/etc/hosts"))
(allow file-read* file-write-data file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+$"))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))
"""
# Of the rules that match, the last one decides.
_RULES = {
    "hide": "(deny file-read* file-write* {0})\n(allow file-read-metadata {0})\n",
    "read": "(allow file-read* {0})\n(deny file-write* {0})\n",
    "write": "(allow file-read* file-write* network-bind network-outbound {0})\n",
}


def confine(view: View, shell: Sequence[str]) -> Launch:
    # Paths go in as parameters, so none can be read as part of the profile.
    profile, parameters = _BASE, []
    for number, (path, access) in enumerate(view.rules()):
        profile += _RULES[access].format(f'(subpath (param "PATH{number}"))')
        parameters += ["-D", f"PATH{number}={path}"]
    return Launch([SANDBOX_EXEC, *parameters, "-p", profile, *shell])

"""The program that opens ports on a sandbox's loopback, hands them to Treadle, and exits.

Its arguments are a Unix socket, or "" for stderr, and the ports. What a named socket sends back is
printed. It is paid for on every command, and Perl starts far sooner than Python.
"""

import os
import sys

_SENDMSG = {"x86_64": 46, "aarch64": 211}.get(os.uname().machine) if sys.maxsize > 2**32 else None
_PERL = r"""
($call, $path) = splice @ARGV, 0, 2;
$c = *STDERR;
if ($path) {
    $c = undef;
    socket($c, 1, 1, 0) && connect($c, pack "SZ*", 1, $path) or die "cannot reach the proxy: $!\n";
}
for (@ARGV) {
    my $s;
    socket($s, 2, 1, 0) && bind($s, pack "SnC4x8", 2, $_, 127, 0, 0, 1) && listen($s, 128)
        or die "cannot listen on port $_: $!\n";
    $data = pack "PQ", "\n", 1;
    $rights = pack "Qiii", 20, 1, 1, fileno $s;
    $message = pack "x16PQPQx8", $data, 1, $rights, 20;
    syscall($call + 0, fileno $c, $message, 0) > 0 or die "cannot reach the proxy: $!\n";
}
print <$c> if $path;
"""
_PYTHON = r"""
import _socket, sys
path = sys.argv[1]
control = _socket.socket(1) if path else _socket.socket(fileno=2)
path and control.connect(path)
for port in sys.argv[2:]:
    s = _socket.socket()
    s.bind(("127.0.0.1", int(port)))
    s.listen(128)
    control.sendmsg([b"\n"], [(1, 1, s.fileno().to_bytes(4, sys.byteorder))])
path and sys.stdout.buffer.write(open(control.fileno(), "rb", closefd=False).read())
"""

# What follows each interpreter's name. Perl needs a machine whose system calls are known.
PERL = ["-e", _PERL, str(_SENDMSG)] if _SENDMSG else None
PYTHON = ["-I", "-S", "-c", _PYTHON]

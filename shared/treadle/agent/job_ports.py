"""Lets a workspace's commands reach, at localhost, the TCP ports of its background jobs.

On Linux each command has a loopback of its own, but all share one temporary folder. There each job
has a Unix socket that lists its ports and connects to them, and each command listens on those ports
and passes connections on. It all runs inside the sandboxes, so it opens no way out of them.
"""

from shlex import quote

# A request is two bytes: a port, or 0 for the loopback's identity and its list of ports.
_PERL = r"""
use Socket;
($job) = @ARGV; $0 = "treadle-ports"; $SIG{CHLD} = $SIG{PIPE} = "IGNORE";
$here = readlink "/proc/self/ns/net" or exit;
mkdir $folder = "$ENV{TMPDIR}/.treadle-jobs"; chdir $folder or exit;
sub loopback {
    [AF_INET, pack_sockaddr_in($_[0], INADDR_LOOPBACK)],
    [AF_INET6, pack_sockaddr_in6($_[0], Socket::IN6ADDR_LOOPBACK)]
}
sub dial { my $s; socket($s, $_[0], SOCK_STREAM, 0) && connect($s, $_[1]) ? $s : () }
sub bound {
    my $s;
    socket($s, $_[0], SOCK_STREAM, 0) && setsockopt($s, SOL_SOCKET, SO_REUSEADDR, 1)
        && bind($s, $_[1]) && listen($s, 128) ? $s : ()
}
sub ask {
    my $s = dial(AF_UNIX, pack_sockaddr_un($_[0])) or return;
    setsockopt($s, SOL_SOCKET, SO_RCVTIMEO, pack "l!l!", 2, 0) unless $_[1];
    syswrite $s, pack "n", $_[1]; $s
}
sub relay {
    my ($from, $to) = fork ? @_ : reverse @_;
    while (sysread $from, my $data, 65536) { syswrite $to, $data or last }
    shutdown $to, 1; exit
}
sub follow {
    %owner = ();
    for my $name (grep $_ ne $job, <[0-9]*>) {
        my $s = ask($name, 0) or next;
        my ($there, @ports) = split " ", <$s>;
        @owner{@ports} = ($name) x @ports if $there ne $here;
    }
    $owner{$_} or delete $open{$_} for keys %open;
    for (grep !$open{$_}, keys %owner) {
        my ($four, $six) = loopback($_);
        $open{$_} = [bound(@$four) || next, bound(@$six)];
    }
}
sub own_ports {
    my %passed_on = map { readlink =~ /^socket:.(\d+)/ ? ($1, 1) : () } </proc/$follower/fd/*>;
    local @ARGV = grep -e, "/proc/net/tcp", "/proc/net/tcp6";
    map { my @f = split; $f[3] eq "0A" && !$passed_on{$f[9]} ? hex substr $f[1], -4 : () } <>
}
follow;
unless ($follower = fork) {
    while (1) {
        my $ready = ""; vec($ready, fileno $_, 1) = 1 for map @$_, values %open;
        select($ready, undef, undef, 0.25) > 0 or follow, next;
        for my $port (keys %open) {
            for (grep vec($ready, fileno $_, 1), @{$open{$port}}) {
                accept my $client, $_ or next;
                next if fork // 1;
                close $_ for map @$_, values %open;
                relay($client, ask($owner{$port}, $port) || exit);
            }
        }
    }
}
exit unless $job;
%open = (); unlink $job;
$door = bound(AF_UNIX, pack_sockaddr_un($job)) or exit;
exit if fork // 1;
while (accept my $client, $door) {
    sysread($client, my $request, 2) == 2 or next;
    my $port = unpack "n", $request;
    $port or syswrite($client, "$here @{[own_ports]}\n"), next;
    next if fork // 1;
    for (loopback($port)) { relay($client, dial(@$_) || next) }
    exit;
}
"""
_START = f"perl -e {quote(' '.join(_PERL.split()))}"
_NO_PERL = "[With no perl here, other commands cannot reach this job's TCP ports.]"


def reaching_jobs(command: str, job: int = 0) -> str:
    """`command`, with the way open to the jobs' ports. If it is a `job`, its own are offered."""
    check = f"command -v perl >/dev/null || echo {quote(_NO_PERL)}; " if job else ""
    return f"{check}{_START} {job} </dev/null >/dev/null 2>&1; eval {quote(command)}"

"""Measures verified transfers beside Mooncake, NIXL, UCX and the machine's ceilings."""

import argparse
import contextlib
import functools
import itertools
import os
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from kvtools.bench import command
from kvtools.bench.rows import Row, progress
from kvtools.bench.transfer import measure, remote, sites
from kvtools.bench.transfer.contenders import TRANSPORTS, Sites
from kvtools.harness import HarnessError

# With the page sizes of each by default.
ROWS = {
    "bulk": list(measure.PAGE_SIZES),
    "sealing": list(measure.PAGE_SIZES),
    "hand-off": ["32KiB"],
    "scaling": ["4KiB"],
}


def address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not host or ":" in host or not port.isdecimal() or int(port) > 65535:
        raise argparse.ArgumentTypeError(f"'{text}' is not HOST:PORT, with a name or IPv4 address")
    return host, int(port)


def parse() -> argparse.Namespace:
    parser = command.parser("transfer", __doc__)
    add = parser.add_argument
    add("--row", action="append", choices=ROWS, help="may be repeated, as may the next three")
    add("--transport", action="append", choices=TRANSPORTS, help="default: all but verbs")
    add("--page-size", action="append", choices=measure.PAGE_SIZES)
    add("--against", action="append", choices=[*sites.PEERS, "none"], help="default: every peer")
    add("--threads", type=int, help="transfer_threads (default: the processors, up to 4)")
    add("--mib", type=int, help="each side's pages, 16 to 4096 MiB (default: 1024)")
    add("--runs", type=int, help="timed runs of each side (default: 5)")
    add("--quick", action="store_true", help="256 MiB, 3 runs, and no search for peers' settings")

    hosts = parser.add_argument_group("between two hosts")
    side = hosts.add_mutually_exclusive_group()
    side.add_argument("--serve", type=address, metavar="HOST:PORT", help="be the source")
    side.add_argument("--peer", type=address, metavar="HOST:PORT", help="pull from that source")
    add = hosts.add_argument
    add("--key-file", type=Path, help="from `kvsafe keygen`; the same on both hosts")
    add("--rdma-devices", help="this host's, as in kvsafe_network_config")
    add(
        "--expose-peers",
        action="store_true",
        help="run the peers on this host, though they let anyone who can reach it write to their "
        "memory; give it on both hosts",
    )

    options = parser.parse_args()
    for name, default, most in (
        ("threads", min(4, len(os.sched_getaffinity(0))), 64),
        ("mib", 256 if options.quick else 1024, 4096),
        ("runs", 3 if options.quick else 5, 1000),
    ):
        if getattr(options, name) is None:
            setattr(options, name, default)
        if not (least := 16 if name == "mib" else 1) <= getattr(options, name) <= most:
            parser.error(f"--{name} must be from {least} to {most}")
    if bool(options.serve or options.peer) != bool(options.key_file):
        parser.error("--key-file goes with --serve or --peer, and each needs it")
    impossible = "shm" if options.peer else "verbs"
    possible = [name for name, each in TRANSPORTS.items() if each.path != impossible]
    wanted = options.transport or [name for name in possible if name != "verbs"]
    if set(wanted) - set(possible):
        parser.error(f"{impossible} {'cannot go with' if options.peer else 'needs'} --peer")
    options.transport = [name for name in possible if name in wanted]
    return options


def measurements(
    plan: measure.Plan, options: argparse.Namespace
) -> Iterator[tuple[str, Callable[[], Iterable[Row]]]]:
    by_path = {
        path: list(names)
        for path, names in itertools.groupby(options.transport, lambda name: TRANSPORTS[name].path)
    }
    runners = {"bulk": measure.bulk, "hand-off": measure.hand_off, "scaling": measure.scaling}
    for row in options.row or ROWS:
        for size in options.page_size or ROWS[row]:
            if row == "sealing":
                yield f"{row} {size}", functools.partial(measure.sealing, plan, size)
                continue
            for path, names in by_path.items():
                yield f"{row} {path} {size}", functools.partial(runners[row], plan, names, size)


def networked_site(options: argparse.Namespace, host: str) -> sites.LocalSite:
    refusal = None if options.expose_peers else "it authenticates nobody, so needs --expose-peers"
    devices = options.rdma_devices
    return sites.LocalSite(host, options.key_file, rdma_devices=devices, no_peers=refusal)


def serve(options: argparse.Namespace) -> int:
    key = remote.read_key(options.key_file)
    with socket.create_server(options.serve) as listener:
        print("listening on {}:{}".format(*listener.getsockname()), flush=True)
        while True:
            remote.serve(listener, key, functools.partial(networked_site, options))


def open_sites(stack: contextlib.ExitStack, options: argparse.Namespace) -> Sites:
    if not options.peer:
        site = stack.enter_context(sites.loopback())
        return Sites(site, site)
    key = remote.read_key(options.key_file)
    connection = stack.enter_context(socket.socket())
    connection.settimeout(10)
    try:
        connection.connect(options.peer)
        source = remote.RemoteSite(connection, key)
    except OSError as error:
        raise HarnessError("cannot use {}:{}: {}".format(*options.peer, error)) from error
    here = networked_site(options, connection.getsockname()[0])
    return Sites(source, stack.enter_context(contextlib.closing(here)))


def run(options: argparse.Namespace) -> int:
    status = 0
    with contextlib.ExitStack() as stack:
        plan = measure.Plan(
            open_sites(stack, options),
            size_bytes=options.mib << 20,
            threads=options.threads,
            runs=options.runs,
            peers=[name for name in sites.PEERS if name in (options.against or sites.PEERS)],
            race=not options.quick,
        )
        for name, rows in measurements(plan, options):
            progress(name)
            watched = functools.partial(measure.watching_load, rows)
            status |= command.report(watched, as_json=options.json)
    return status


def main() -> int:
    options = parse()
    try:
        return serve(options) if options.serve else run(options)
    except command.FAILURES as error:
        progress(f"failed: {error}")
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())

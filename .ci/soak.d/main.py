"""See ../soak."""

import argparse
import asyncio
import logging
import resource
import sys

import crowding
import limits
import soak

parser = argparse.ArgumentParser(prog=".ci/soak")
parser.add_argument("--backend", default="auto")
parser.add_argument("--seconds", type=float, default=300)
parser.add_argument("--peak", type=int, default=19_000, help="connections to one server at the peak")
parser.add_argument("--limits", action="store_true", help="check the limits instead")
parser.add_argument("--greedy", nargs="?", const="", metavar="TEXT", help="only the greedy crowds, or those with TEXT in their names")
arguments = parser.parse_args()

most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
is_whole = not arguments.limits and arguments.greedy is None
if is_whole and most < arguments.peak + 500:
    sys.exit(f"the descriptor limit is {most}: lower --peak")
# Clients that vanish on purpose leave errors that nobody reads.
logging.getLogger("asyncio").setLevel(logging.CRITICAL)
sys.stdout.reconfigure(line_buffering=True)
if is_whole:
    asyncio.run(soak.run(arguments.backend, arguments.seconds, arguments.peak))
if arguments.limits:
    asyncio.run(limits.run(arguments.backend))
else:
    asyncio.run(crowding.run(arguments.backend, arguments.seconds, arguments.greedy or ""))
print("passed")

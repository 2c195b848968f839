"""RPC mode: commands on stdin, and responses and events on stdout, one JSON object on each line."""

from coordinator.modes.rpc.server import run_rpc

__all__ = ["run_rpc"]

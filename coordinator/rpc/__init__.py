"""Hosts in their own processes: the protocol's types, a client for one host, a supervisor for many.

The server, `coordinator --mode rpc`, reads and writes these same types.
"""

from coordinator.rpc import commands, records
from coordinator.rpc.client import RpcClient
from coordinator.rpc.process import HostExited, RpcError
from coordinator.rpc.records import Record
from coordinator.rpc.status import Status
from coordinator.rpc.supervisor import ManagedSession, Supervisor

__all__ = [
    "HostExited",
    "ManagedSession",
    "Record",
    "RpcClient",
    "RpcError",
    "Status",
    "Supervisor",
    "commands",
    "records",
]

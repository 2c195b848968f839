"""What all the sessions of a process share."""

from collections.abc import Callable
from typing import NamedTuple

from coordinator.providers.client import Providers
from coordinator.redaction import Secrets
from coordinator.session.config import SessionSettings
from coordinator.transcript.sync import Syncer
from coordinator.undo.checkpoints import Checkpoints


class Services(NamedTuple):
    settings: SessionSettings
    providers: Providers
    secrets: Secrets
    syncer: Syncer
    checkpoints: Checkpoints
    spawn: Callable[..., None]
    warn: Callable[[str], None]
    warn_once: Callable[[str], None]

"""What the user typed while the model was at work."""

from coordinator.session.config import QueueMode, SessionSettings
from coordinator.session.events import Emitter
from coordinator.transcript.messages import UserMessage, text_of


class Queues:
    """Steering joins the next turn; a follow-up waits until the model would stop."""

    def __init__(self, settings: SessionSettings, events: Emitter) -> None:
        self.steering: list[UserMessage] = []
        self.follow_up: list[UserMessage] = []
        self._settings = settings
        self._events = events

    def __len__(self) -> int:
        return len(self.steering) + len(self.follow_up)

    def put(self, message: UserMessage, *, follow_up: bool) -> None:
        (self.follow_up if follow_up else self.steering).append(message)
        self._announce()

    def take_steering(self) -> list[UserMessage]:
        return self._take(self.steering, self._settings.steering_mode)

    def take_follow_up(self) -> list[UserMessage]:
        return self._take(self.follow_up, self._settings.follow_up_mode)

    def clear(self) -> tuple[list[str], list[str]]:
        """Empty both queues, and return the steering and the follow-up texts."""
        return _texts(self._take(self.steering, "all")), _texts(self._take(self.follow_up, "all"))

    def _take(self, queue: list[UserMessage], mode: QueueMode) -> list[UserMessage]:
        taken = queue[: None if mode == "all" else 1]
        if taken:
            del queue[: len(taken)]
            self._announce()
        return taken

    def _announce(self) -> None:
        steering, follow_up = _texts(self.steering), _texts(self.follow_up)
        self._events.emit({"type": "queue_update", "steering": steering, "followUp": follow_up})


def _texts(messages: list[UserMessage]) -> list[str]:
    return [text_of(message["content"]) for message in messages]

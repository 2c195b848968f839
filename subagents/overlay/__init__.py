"""The live widget and the `/subagents` screens. Textual loads only when the app builds them."""

from coordinator import ExtensionAPI


def register(api: ExtensionAPI) -> None:
    pass

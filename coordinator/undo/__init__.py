"""Records what tool calls change in the user's folder, so that `/undo` can take it back."""

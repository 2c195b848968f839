"""What tool calls changed in the user's folder, and taking it back."""

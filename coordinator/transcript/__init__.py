"""Messages, entries, usage, the JSONL store and context building."""

"""The ways to use a session. Each only subscribes to events and calls `AgentSession`."""

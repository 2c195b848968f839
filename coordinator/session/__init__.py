"""One conversation: `AgentSession`, and the parts that it is a front for."""

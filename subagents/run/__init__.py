"""Takes a child's run from the queue to its report.

Start with `team`, which the tool, the commands, Python and MCP all call.
"""

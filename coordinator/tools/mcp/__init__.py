"""The MCP client. `config` is light; the `mcp` package loads only when a server is started."""

"""The Model Context Protocol server, over stdio. `server.mcp` puts the same on HTTP."""

"""The HTTP server: the REST API, MCP and the web app, for many users behind tokens.

Only `app` and `routes` need FastAPI. `mcp --http` runs on the rest, with the `mcp` extra alone.
"""

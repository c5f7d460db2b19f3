"""The user's own tools, from `agents.tools`: Python functions and MCP servers."""

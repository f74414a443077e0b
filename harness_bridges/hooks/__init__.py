"""The hooks of Claude Code and Codex, which send the same events."""

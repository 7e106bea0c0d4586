"""The `marginscope` command."""

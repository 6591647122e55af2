"""The `vkconv` command."""

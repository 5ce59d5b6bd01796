"""The transport for a machine behind SSH."""

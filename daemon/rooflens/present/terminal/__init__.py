"""Each command's response as plain text, for a terminal or an editor's buffer."""

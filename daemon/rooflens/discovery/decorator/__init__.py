"""The decorator's finder, its checks of the decorator's arguments, and the code action that adds one."""

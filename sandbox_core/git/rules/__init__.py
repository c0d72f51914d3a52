"""The path rules that repositories get, for commands and for the file tools."""

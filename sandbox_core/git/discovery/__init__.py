"""Finds the repositories that commands could reach, and what they name. It only reads."""

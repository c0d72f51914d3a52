"""The macOS backend: a generated Seatbelt profile."""

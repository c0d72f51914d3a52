"""Rules in, a Decision out. Nothing here does I/O."""

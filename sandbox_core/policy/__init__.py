"""Rules in, a Decision out, and the reading of shell lines.

It does no I/O, and imports nothing else of pinfold's.
"""

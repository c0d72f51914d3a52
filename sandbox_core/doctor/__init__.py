"""The checks of `pinfold doctor`, which `examination` runs, and the installer's live check.

Each yields findings, and changes nothing.
"""

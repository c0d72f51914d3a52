"""Turning merged settings, and the built-in lists, into the rules of a Policy.

One module for each kind of rule.
"""

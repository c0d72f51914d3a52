"""The path rules that git's data gets, for commands and for the file tools.

Each module yields rules from a survey.
"""

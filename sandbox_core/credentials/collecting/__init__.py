"""Finding the secrets in variables and files, and making a stand-in for each.

A well-known tool's secret gets a recipe in `recipes`.
"""

"""The `pinfold` command: one file for each verb, which `verbs` lists.

A verb parses, asks and prints. The work is done below.
"""

"""pinfold's verbs, which `verbs` lists. Each is one click command, whoever runs it.

A verb parses, asks and prints, and a feature's folder does the work. `invocation` says how a verb
is shared with sessions, where the model and slash commands reach it through `in_session`.
"""

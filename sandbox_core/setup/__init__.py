"""Installing pinfold, switching it on for a project, a team or a person, and importing.

Every change to a settings file goes through `writer`.
"""

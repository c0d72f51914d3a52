"""`pinfold review`: what a session did, and what still needs the user.

`activity` reads the audit log, and `file_history` reads undo's records. `overview` puts them
together with what waits now. `screen` words that for a terminal or as JSON, and `page` as HTML.
"""

"""What pinfold tells afterwards: why it refused, the audit log, and the requests that wait."""

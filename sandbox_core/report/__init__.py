"""What pinfold tells afterwards: the explanation of a refusal, and the audit log."""

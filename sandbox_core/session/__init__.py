"""What lives as long as a session: the sandbox, admissions, grants and the audit log."""

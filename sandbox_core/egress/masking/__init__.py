"""Credentials that commands can use but never see."""

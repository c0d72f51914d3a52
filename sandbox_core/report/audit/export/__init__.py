"""Sending the audit log to a collector, as OpenTelemetry logs.

A session's `exporter` only decides when. The `sender`, a process of its own, does the rest.
"""

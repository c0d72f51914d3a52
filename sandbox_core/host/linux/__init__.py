"""Linux's interfaces that Python does not wrap. The keeper imports them, so they load quickly."""

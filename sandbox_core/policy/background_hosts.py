"""Hosts that tools contact on their own, for telemetry and update checks, and do without.

The list opens and shuts nothing. It only spares the user a question and a note, unless the
command itself names the host.
"""

from __future__ import annotations

import re
from fnmatch import translate
from functools import cache

from sandbox_core.policy.decision import Decision

# Chromium contacts these when it starts, but a program may really want them too.
_ALSO_WANTED = ("www.google.com", "accounts.google.com", "www.gstatic.com", "dns.google")
_ONLY_BACKGROUND = (
    # Chromium, Chrome and Edge
    "clients[0-9].google.com", "*.clients.google.com", "mtalk.google.com", "*-mtalk.google.com",
    "update.googleapis.com", "clientservices.googleapis.com", "content-autofill.googleapis.com",
    "optimizationguide-pa.googleapis.com", "safebrowsing.googleapis.com",
    "safebrowsingohttpgateway.googleapis.com", "passwordsleakcheck-pa.googleapis.com",
    "chromewebstore.googleapis.com", "clients[0-9].googleusercontent.com", "sb-ssl.google.com",
    "connectivitycheck.gstatic.com", "redirector.gvt1.com", "*.gvt2.com", "edge.microsoft.com",
    "config.edge.skype.com",
    # Firefox
    "*.telemetry.mozilla.org", "aus[0-9].mozilla.org", "detectportal.firefox.com",
    "*.services.mozilla.com", "*.cdn.mozilla.net",
    # JavaScript's tools
    "telemetry.nextjs.org", "telemetry.vercel.com", "telemetry.nuxt.com", "telemetry.astro.build",
    "analytics.gatsbyjs.com", "checkpoint.prisma.io", "sparrow.cloudflare.com", "cdp.expo.dev",
    "scarf.sh", "bun.report",
    # Other languages' and clouds' tools
    "telemetry.go.dev", "dc.services.visualstudio.com", "*.events.data.microsoft.com",
    "vortex.data.microsoft.com", "checkpoint-api.hashicorp.com", "analytics.brew.sh",
    "aws-serverless-tools-telemetry.*.amazonaws.com", "cafe.github.com", "analytics.gradio.app",
    "fishtownanalytics.sinter-collect.com", "data.streamlit.io",
    # Collectors that many tools and pages report to
    "google-analytics.com", "*.google-analytics.com", "api.segment.io", "*.ingest.sentry.io",
    "*.ingest.*.sentry.io", "*.i.posthog.com",
)  # fmt: skip


def is_background(host: str) -> bool:
    return host in _ALSO_WANTED or bool(_pattern().match(host))


def may_be_wanted(host: str) -> bool:
    return host in _ALSO_WANTED


def background_host(decision: Decision) -> str:
    """Return the host of a refused connection if it is one of these, and else nothing."""
    host = decision.subject.partition(":")[0]
    return host if decision.action == "reach" and is_background(host) else ""


@cache
def _pattern() -> re.Pattern[str]:
    return re.compile("|".join(map(translate, _ONLY_BACKGROUND)))

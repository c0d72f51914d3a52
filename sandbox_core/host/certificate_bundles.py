"""Where systems keep the certificate authorities that they trust, as one PEM file."""

APPLES_BUNDLE = "/etc/ssl/cert.pem"  # and Alpine's
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    APPLES_BUNDLE,
)
# Made from the keychain, so they have a company's authorities too. The user owns them.
HOMEBREW_BUNDLES = (
    "/opt/homebrew/etc/ca-certificates/cert.pem",
    "/usr/local/etc/ca-certificates/cert.pem",
)

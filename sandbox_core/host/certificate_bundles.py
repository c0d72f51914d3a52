"""Where systems keep the certificate authorities that they trust. A bundle is one PEM file."""

APPLES_BUNDLE = "/etc/ssl/cert.pem"  # and Alpine's
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    APPLES_BUNDLE,
)
SYSTEM_FOLDERS = (
    "/etc/ssl/certs",  # OpenSSL's, which is a link on Fedora and SUSE
    "/var/lib/ca-certificates/openssl",
    # GnuTLS and NSS read these through p11-kit, on Fedora, Arch and SUSE.
    "/etc/pki/ca-trust/source/anchors",
    "/etc/ca-certificates/trust-source/anchors",
    "/etc/pki/trust/anchors",
)
# These are patterns. A distribution links each JDK's store to one of its own.
JAVA_STORES = (
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/ca-trust/extracted/java/cacerts",
    "/var/lib/ca-certificates/java-cacerts",
    "/usr/lib*/jvm/*/lib/security/cacerts",
)
# Made from the keychain, so they have a company's authorities too. The user owns them.
HOMEBREW_BUNDLES = (
    "/opt/homebrew/etc/ca-certificates/cert.pem",
    "/usr/local/etc/ca-certificates/cert.pem",
)

"""How much of the supervisor a sandboxed process can take up.

docs/network.md states those that a user may meet.
"""

HEAD_BYTES = 64 * 1024  # an HTTP head or a TLS hello
HEAD_PIECES = 256  # A tunnel's first message is parsed again as each piece of it arrives.
HEAD_SECONDS = 15.0  # to finish a head, a SOCKS request or a TLS handshake
IDLE_SECONDS = 120.0  # between two requests on one HTTP connection
DIAL_SECONDS = 30.0  # to reach a host, or to hear from the next proxy
CONNECTIONS = 2048
STREAMS = 256  # requests at once on one HTTP/2 connection
STREAM_WINDOW = 2 << 20  # So many bytes of one HTTP/2 message may wait to be passed on.
CONNECTION_WINDOW = 32 << 20  # the same for all the messages from one side of a connection
HELD_BYTES = 64 << 20  # the bodies on one connection that are kept whole, to be signed or masked
SPARE_THREADS = 8  # kept for the next connections
NAMES = 4096  # This many names keep their stand-in addresses.
LISTENERS = 128  # These catch direct connections. A closed one opens again at the next SYN.
PUBLISHED_PORTS = 64

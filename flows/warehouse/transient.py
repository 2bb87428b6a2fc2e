"""The errors of the operating system after which a step is tried again."""

import errno

# Faults of a network disk or a busy system. Refused input and a full disk would only fail again.
TRANSIENT = frozenset({errno.EAGAIN, errno.EBUSY, errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ECONNRESET})

"""How a 503, or gRPC's UNAVAILABLE, says that its request may have run and must not be repeated.

The mark is on these, and not on the other refusals, because pods of earlier releases and other
people's servers mark nothing, and their full queues must still be tried again.
"""

# An HTTP header, or a gRPC trailer. Its value means nothing.
HEADER = "npuserve-may-have-run"
MARK = HEADER, "true"
RAW_MARK = HEADER.encode(), b"true"
# In the error's message instead, under Triton, whose backends can set no header.
NOTE = f"[{HEADER}]"

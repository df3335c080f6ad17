"""Whether the witness is independent of what it watches, and who would notice a failure.

`machine`, `agents` and `detect` look at this machine. The rest only judges what they found.
"""

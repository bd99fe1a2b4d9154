"""The transitions of a server that moves.

No copy of a guest is removed until the other is known to be whole, and none is started until the
other is known to be stopped.
"""

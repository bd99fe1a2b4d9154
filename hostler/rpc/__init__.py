"""Topics, wire formats and transports."""

from hostler.runtime import green

green.silence_eventlet()

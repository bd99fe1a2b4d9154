"""Topics, wire formats and transports."""

from hostler.runtime import green

green.quieten()

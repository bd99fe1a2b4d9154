"""What an agent counts."""

from prometheus_client import Counter

COMMANDS = Counter("hostler_agent_commands", "Commands carried out.", ["verb", "result"])

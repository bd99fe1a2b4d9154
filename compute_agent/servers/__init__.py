"""What an agent does to the guests of servers."""

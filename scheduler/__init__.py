"""The scheduler: turns batches of requests into claims."""

"""A load client for any Nova-compatible API. It sees a cloud only from outside."""

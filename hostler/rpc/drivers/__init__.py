"""The oslo.messaging driver, and the brokers that it runs on."""

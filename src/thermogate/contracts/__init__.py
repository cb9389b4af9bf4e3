"""Frozen records and protocols that hosts and plugins exchange, and the errors."""

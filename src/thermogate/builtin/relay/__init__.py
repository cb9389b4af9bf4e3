"""What the providers share that pass each request on to a chat server on this host."""

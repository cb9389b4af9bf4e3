"""A scripted sensor and provider, for tests and trials. Used only when a task names them."""

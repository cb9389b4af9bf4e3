"""Plugins that travel in the core wheel. They use only what an outside plugin may use."""

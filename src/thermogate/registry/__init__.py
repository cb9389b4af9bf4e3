"""Finds installed plugins, and collects what they offer."""

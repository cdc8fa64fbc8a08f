"""Utilities that are independent of circuits and models: files, memory limits and events."""

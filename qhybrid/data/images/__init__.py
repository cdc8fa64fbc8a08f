"""Readers of image files and of directories of them."""

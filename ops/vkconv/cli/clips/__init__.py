"""Clips in files. PyAV, which is the `video` extra, is imported only when a clip is opened."""

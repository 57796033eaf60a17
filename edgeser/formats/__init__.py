"""Readers and writers of the file formats that describe segments of a recording."""

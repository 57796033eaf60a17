"""Streaming graphs, quantisation and parity checks for edgeser models."""

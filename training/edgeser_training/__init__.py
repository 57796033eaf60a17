"""Corpora, labels, features, models, recipes and evaluation for edgeser."""

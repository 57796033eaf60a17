"""The experiments behind docs/studies.md. Run `python -m edgeser_training.studies --help`."""

"""Plug-ins for voice agent frameworks. Each module imports only its own framework."""

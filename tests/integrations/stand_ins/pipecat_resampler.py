"""Pipecat 1.19 imports this dependency. It is installed without it, and no test resamples."""

Resampler = StreamResampler = None

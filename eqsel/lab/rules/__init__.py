"""Check and measure rule sets."""

"""One region through saturation, extraction, timing and proof: branch or select."""

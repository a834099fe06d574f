"""One slice or region through saturation, extraction and proof."""

"""The assembly syntax of each architecture."""

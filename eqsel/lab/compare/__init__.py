"""One module on several CPUs."""

"""Terms back to instructions, and edits to control flow."""

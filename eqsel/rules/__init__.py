"""The rule language: parse, type, prove."""

"""Sources of forms that no rule reaches. Each has a name by which `--rules` can drop it."""

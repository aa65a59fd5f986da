"""Every rule, once: pure functions with no I/O and no clock."""

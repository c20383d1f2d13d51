"""One instance of a Python model, in a process of its own. The other end is crates/backend-worker."""

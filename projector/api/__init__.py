"""The HTTP endpoint. It runs in a process of its own and reads rows only from the store."""

"""The `projector` command: arguments, files, processes and signals."""

"""Functions from a resource to the objects that run it. No I/O, and no text is ever pasted into a command."""

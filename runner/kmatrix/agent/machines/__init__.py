"""The machines that a sweep runs on: where the journal lies, and how a kernel is entered and left."""

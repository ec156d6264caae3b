"""The user's files: reading tables and images, matching them to subjects, and writing a derivative."""

"""A state folder: where each file lives, and how it is read and written. Nothing here needs Trio."""

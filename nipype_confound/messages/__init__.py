"""The words for the refusals and notes of the library."""

"""Where features lie in the brain: atlases, the fsaverage surface, and the named peaks of a map."""

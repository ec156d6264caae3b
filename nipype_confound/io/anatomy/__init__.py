"""Where the features lie in the brain: installed meshes and atlases, and the names of their regions."""

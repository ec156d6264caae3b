"""Reading what researchers bring, and writing what they take away."""

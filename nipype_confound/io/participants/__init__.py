"""The participants: who they are, and their target and confounds."""

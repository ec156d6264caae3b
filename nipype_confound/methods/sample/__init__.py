"""The subjects, their variables, and how they are split and shuffled."""

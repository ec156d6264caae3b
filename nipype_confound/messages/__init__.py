"""Words for what `methods` finds. It hands over facts, and these modules know the sentences and the flags."""

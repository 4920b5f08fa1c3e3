"""What a decision takes besides the cost: the risk, how to keep a variant, and whether to go on."""

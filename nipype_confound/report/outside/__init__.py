"""What the report says of predictions that were made elsewhere."""

"""What stored runs say, through pandas."""

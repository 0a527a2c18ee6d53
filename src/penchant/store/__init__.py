"""What a fit leaves behind, and the file that holds it."""

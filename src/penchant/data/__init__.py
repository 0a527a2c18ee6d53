"""Ids, interactions, and the files and frames that they come from and go to."""

"""Flags in, text out: the commands that are no stages, and what run_answer.py reads and prints."""

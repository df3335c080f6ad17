"""Judging an OpenClaw home from outside."""

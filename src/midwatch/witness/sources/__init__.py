"""The checks that account for an agent's every message: Hermes, OpenClaw and our gateway."""

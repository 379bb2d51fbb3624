"""The worker: `lifecycle` starts and stops the other parts."""

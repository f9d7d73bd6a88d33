"""Train on an Atari game for a few updates with default settings, and print the peak memory (Linux)."""

import resource

import surefoot

run = surefoot.train("trpo", "envpool/Pong-v5", steps=4096)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
accepted = sum(line["policy/accepted"] for line in run.metrics)
print(f"{len(run.metrics)} updates, {accepted} accepted, peak resident memory {peak / 1e9:.2f} GB")

"""Train TRPO on CartPole, and evaluate it."""

import surefoot

run = surefoot.train("trpo", "CartPole-v1", steps=50_000, progress=True)
result = surefoot.evaluate(run.policy, "CartPole-v1", episodes=20)
print(f"""
Mean return over 20 episodes: {result.mean:.0f} (the most possible is 500)

Try next:
  source .venv/bin/activate
  surefoot train ppo Pendulum-v1 --steps 300k --out runs/pendulum
  surefoot eval runs/pendulum
and read docs/getting-started.md.""")

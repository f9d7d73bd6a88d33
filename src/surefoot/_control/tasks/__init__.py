"""What a plant is asked to do, and what that costs."""

"""Playing a policy in environments: collectors, evaluation and video. Nothing here learns."""

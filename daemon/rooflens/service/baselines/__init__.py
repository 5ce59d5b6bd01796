"""Where baselines come from: the history, the team's files, saved results and git."""

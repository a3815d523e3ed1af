"""What the jobs of a sweep need beyond a launcher of Hydra's. Nothing here imports Hydra."""

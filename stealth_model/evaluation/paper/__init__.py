"""What the paper reports and claims, and the run that judges those claims."""

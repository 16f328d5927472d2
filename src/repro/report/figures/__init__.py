"""Charts, diagrams and photographs, in one style."""

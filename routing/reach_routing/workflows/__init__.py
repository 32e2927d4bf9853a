"""From a submission or a written workflow to a plan, and each step's params."""

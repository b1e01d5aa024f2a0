"""From a model's answer to a verdict: extract the code, run it in the sandbox, compare the results."""

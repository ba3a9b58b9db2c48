"""The workloads on which the rules are never tuned. They share no model or faulty function with the others."""

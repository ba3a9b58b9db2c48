"""The workloads that were written after the rules. They share no model or faulty function with the others."""

"""The workloads on other systems. Each module is imported only in the environment of its system."""

"""The same work done with other libraries, each at its best settings."""

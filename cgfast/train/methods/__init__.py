"""The self-supervised methods that Wang (2023) compares with."""

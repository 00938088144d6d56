"""What the manipulations are, and the three back ends that apply them."""

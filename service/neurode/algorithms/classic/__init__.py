"""What the perceptron, delta, Hebbian and competitive rules share."""

"""What the back ends share: from a graph to kernels over strided memory, and that memory's plan."""

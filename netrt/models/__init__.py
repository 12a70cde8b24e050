"""Models: parameters, layers, recurrent cells and optimizers, all as operators added to nets."""

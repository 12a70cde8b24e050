"""The program representation that every front end makes and every back end reads."""

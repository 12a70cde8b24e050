"""Running a net on a sequence chunk by chunk, where its trace shows that to be sound."""
